"""What a finding says: the names of modules and parameters, and what to do about a write."""
