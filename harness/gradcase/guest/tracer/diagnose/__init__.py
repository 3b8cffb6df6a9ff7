"""Turns what was seen, or what torch refused, into a finding with its advice."""
