"""A run's numbers. Nothing here knows of cases.

recorder, search, sketch      make a record
reference_run, copying        make a faulty program compute what it says
autograd_off, differences     serve where the reference run cannot
proof                         runs a program of steps in each of those ways
"""
