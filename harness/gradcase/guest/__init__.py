"""Runs inside an environment: Python 3.8 or newer, with the standard library and torch alone."""
