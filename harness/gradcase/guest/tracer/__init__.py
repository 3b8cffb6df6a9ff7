"""Finds the line that wrote, in place, to a tensor that autograd still needed.

Importing this package does not import torch, so the host can read and print its findings.
"""

from __future__ import annotations

from contextlib import contextmanager
from typing import Iterator

from gradcase.wire.session import Session


@contextmanager
def trace(*, content_checks: bool = True, starts_late: bool = False) -> Iterator[Session]:
    """Collect findings from the block. Prints nothing, and lets every exception through.

    With `starts_late`, the session admits it if a backward pass runs a graph from before the block.
    """
    from gradcase.guest.tracer.attachment import attach, detach

    session = Session()
    attach(session, content_checks=content_checks, starts_late=starts_late)
    try:
        yield session
    except BaseException as error:
        examine(error)
        raise
    finally:
        detach(session)


def examine(error: BaseException) -> None:
    """For an exception that ended a traced stretch of a program without passing through `trace`."""
    from gradcase.guest.tracer import attachment

    attachment.examine(error)
