"""Keeps gradcase's own runs of a user's script from the user's files and servers."""
