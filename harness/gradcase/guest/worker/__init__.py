"""Runs cases: a server that imports torch once, and forks for each repro and fix."""
