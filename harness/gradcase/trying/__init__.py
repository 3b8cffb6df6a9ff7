"""A user's own script on several releases: running it, comparing the runs, and drafting a case."""
