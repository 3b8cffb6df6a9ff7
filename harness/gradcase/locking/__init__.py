"""Writing locks: the only code that resolves."""
