"""Recorded outcomes: the files, and the matrix that they make together."""
