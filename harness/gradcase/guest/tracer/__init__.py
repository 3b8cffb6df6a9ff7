"""Finds the line that wrote, in place, to a tensor that autograd still needed.

Importing this package does not import torch, so the host can read and print its findings.
"""

from __future__ import annotations

from contextlib import contextmanager
from typing import Iterator

from gradcase.guest.tracer.session import Session


@contextmanager
def trace(*, content_checks: bool = True) -> Iterator[Session]:
    """Collect findings from the block. Prints nothing, and lets every exception through."""
    from gradcase.guest.tracer.attachment import attach, detach, examine

    session = Session()
    attach(session, content_checks=content_checks)
    try:
        yield session
    except BaseException as error:
        examine(error)
        raise
    finally:
        detach(session)
