"""Asking the registries for exact builds. Running a locked case never does."""
