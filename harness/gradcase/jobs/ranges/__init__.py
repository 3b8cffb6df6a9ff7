"""Measuring which releases of a library have a case's bug."""
