"""Runs inside an environment, on Python 3.8 with the standard library and torch alone."""
