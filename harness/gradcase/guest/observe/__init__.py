"""Sees what autograd saves and what the program writes.

    saving         records each tensor that autograd saves, and checks it when backward takes it
    watchlist      the saved tensors that are alive, and who is to blame for a change in one
    methods        sees writes through Tensor's own methods and operators
    lines          sees all other writes, by looking at the saved tensors between lines
    attention      lets the trace function behind `lines` rest while the program repeats itself
    statements     the syntax of the line that is running
    recent_writes  remembers writes below torch 1.10, where saved tensors cannot be seen

No dispatch mode is used. Releases before 1.13 have none, and with one in force torch picks other
kernels and stops compiling, which would change the run.
"""
