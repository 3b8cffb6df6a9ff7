"""Finds the writes that spoil a program's own values, where autograd has saved nothing.

    overlap        a write to memory that several elements share
    lost           a write to a copy that nobody reads
    datasets       a Dataset that changes the data it stores
    kept           a value that is kept for later, and overwritten before it is used
    keeping        which statements keep such a value
    arguments      a write to a tensor that a caller still needs
    recomputation  a checkpointed function that gives other values the second time

Each needs to know what a line means, so they read its syntax (`syntax`) and the values behind its names
(`values`). None runs any of the program's code, and none holds a tensor for longer than the program does.
"""
