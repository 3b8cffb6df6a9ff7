"""`gradcase lock`: resolving, trying out and writing the locks."""
