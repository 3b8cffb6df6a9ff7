"""A run's numbers, and whether two runs have the same. Nothing here knows of cases.

record, pairing, comparison   need no torch, so the host can compare the records of two processes
recorder, search, sketch      make a record
reference_run, copying        make a faulty program compute what its author meant
autograd_off, differences     serve where the reference run cannot
proof                         runs a program of steps in each of those ways
"""
