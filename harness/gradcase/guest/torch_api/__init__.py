"""All that is private to torch or CPython. Each quirk is named once, with its releases and its reason.

A quirk that names no release holds from torch 1.7 and Python 3.8 on. When a new release breaks the
tracer, the change belongs here: ruff refuses a private attribute anywhere else in the guest.
"""
