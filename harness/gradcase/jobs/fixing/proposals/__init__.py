"""Candidate patches. None need be right: each is run and compared before it is shown."""
