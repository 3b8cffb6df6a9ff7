"""Finds the line that wrote, in place, to a tensor that autograd still needed.

This package runs in the user's environment: Python 3.8 or newer, the standard library and torch.
Importing it does not import torch, so the host can read and print its findings.

    saving      records each tensor that autograd saves, and checks it when backward takes it
    watchlist   the saved tensors that are alive, and who is to blame for a change in one
    methods     sees writes through Tensor's own methods and operators
    lines       sees all other writes, by looking at the saved tensors between lines
    diagnosis   turns a changed tensor into a finding; refusals does so for an error at a write

Below torch 1.10 nothing can be recorded as it is saved, and recent_writes works back from the error.

No dispatch mode is used. Releases before 1.13 have none, and with one in force torch picks other
kernels and stops compiling, which would change the run.
"""

from __future__ import annotations

from contextlib import contextmanager
from typing import Iterator

from gradcase.tracer.findings import Finding, Place
from gradcase.tracer.session import Session

__all__ = ["Finding", "Place", "Session", "trace"]


@contextmanager
def trace(*, content_checks: bool = True) -> Iterator[Session]:
    """Collect findings from the block. Prints nothing, and lets every exception through."""
    from gradcase.tracer.attachment import attach, detach, examine

    session = Session()
    attach(session, content_checks=content_checks)
    try:
        yield session
    except BaseException as error:
        examine(error)
        raise
    finally:
        detach(session)
