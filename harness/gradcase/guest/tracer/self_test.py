"""One small bug, whose line the engine must name before it is trusted with a program."""

from __future__ import annotations

import linecache

import torch

from gradcase.guest.tracer.engine import Engine
from gradcase.wire.session import TRACER_FAILED, Session

# It runs no backward pass, which would start autograd's threads, and a fork could not follow that.
_PROGRAM = """\
with torch.inference_mode(False), torch.enable_grad():
    result = torch.ones(3, device="cpu", dtype=torch.float32, requires_grad=True).exp()
    node = result.grad_fn
    result.add_(1)
    node._saved_result
"""
_FILE, _WRITE = "<gradcase self-test>", 4


def run(engine: Engine, session: Session) -> None:
    if not hasattr(torch.autograd, "graph"):  # below torch 1.10, a saved tensor cannot be asked for
        return
    linecache.cache[_FILE] = (0, None, _PROGRAM.splitlines(keepends=True), _FILE)
    try:
        exec(compile(_PROGRAM, _FILE, "exec"), {"torch": torch})
    except RuntimeError as error:
        engine.examine(error)
    failures = [each for each in session.unseen if TRACER_FAILED in each]
    if failures or [finding.write and finding.write.line for finding in session.findings] != [_WRITE]:
        raise RuntimeError(failures[0] if failures else "it did not name the line of a known write")
