"""Sees what autograd saves and what the program writes and reads.

    saving         records each tensor that autograd saves, and compares it when backward takes it
    watchlist      the saved and kept tensors that are alive, and who is to blame for a change in one
    methods        sees writes through Tensor's own methods and operators
    lines          sees all other writes, by looking at those tensors between lines
    attention      says when to look closely, and when the trace function behind `lines` may rest
    recent_writes  remembers writes below torch 1.10, where saved tensors cannot be seen
    program        makes `events` of all that, and `stream` hands them to the checks
    kept           follows a tensor from its holder to a write, and on to a read
    statements, syntax, values   the running line, what it means, and what its names stand for

No dispatch mode is used. Releases before 1.13 have none, and with one in force torch picks other
kernels and stops compiling, which would change the run. So a read is a statement that uses a holder.
"""
