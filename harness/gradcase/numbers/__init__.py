"""Comparing the records of two runs. Nothing here imports torch."""
