"""One rule in each file, with its message. A check is a function of one kind of event.

No check runs any of the program's code, holds a tensor for longer than the program does, or goes by what
the program calls things, apart from torch's own convention of a trailing underscore.
"""
