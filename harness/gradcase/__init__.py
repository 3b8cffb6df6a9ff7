"""PyTorch in-place autograd bugs: reproduced, fixed and run on every torch release."""

from __future__ import annotations

import contextlib
import pathlib
import sys
from typing import TYPE_CHECKING, Any, Iterator

if TYPE_CHECKING:
    from gradcase.wire.session import Session

__all__ = ["explain"]


@contextlib.contextmanager
def explain(*, content_checks: bool = True) -> Iterator[Session]:
    """Name the line of each in-place write that breaks a backward pass in this block.

    The report goes to standard error when the block ends, and an exception passes through unchanged.
    The block must hold the forward pass as well as the backward pass.

        with gradcase.explain() as session:
            model(batch).sum().backward()
        assert not session.findings
    """
    from gradcase.guest.tracer import trace
    from gradcase.results.acceptance import read_acceptance
    from gradcase.wire.report import render

    acceptance, session = read_acceptance(pathlib.Path.cwd()), None
    try:
        with trace(content_checks=content_checks, starts_late=True) as session:
            yield session
    finally:
        if session is not None:
            acceptance.apply(session)
            print(render(session), file=sys.stderr)


def load_ipython_extension(shell: Any) -> None:
    """What `%load_ext gradcase` calls. It adds `%%explain` and `%explain on`."""
    from gradcase.notebook import install

    install(shell)
