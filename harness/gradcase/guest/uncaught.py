"""The instrument of `gradcase try`: it describes the exception that ended a script, and changes nothing."""

from __future__ import annotations

import atexit
import dataclasses
import os
import sys
import traceback
from typing import Any

from gradcase.guest.failures import Describer
from gradcase.guest.journal import VARIABLE, Journal


def start(journal: Journal, script: str) -> None:
    del os.environ[VARIABLE]  # so that the script's children stay quiet
    atexit.register(_report, journal, script, os.getpid())


def _report(journal: Journal, script: str, owner: int) -> None:
    error = getattr(sys, "last_value", None)
    if error is None or os.getpid() != owner:
        return
    main = getattr(sys.modules["__main__"], "__dict__", {})
    own_frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__) if frame.f_globals is main]
    describer = Describer(script, os.path.basename(script))
    report = {
        **describer.failure(error, "forward"),
        "frames": list(map(dataclasses.asdict, describer.places(error))),
        "file": _file_of(error),
        "trainable": {
            name: kind for frame in own_frames[:2] for name, kind in _trainable(frame.f_locals).items()
        },
    }
    journal.write("error", report)


def _file_of(error: BaseException) -> str | None:
    if isinstance(error, SyntaxError):
        return error.filename
    return error.path if isinstance(error, ImportError) else None


def _trainable(variables: Any) -> dict[str, str]:
    """The leaves and models among the script's variables, for drafting a case."""
    torch = sys.modules.get("torch")
    found = {}
    for name, value in variables.items() if torch else ():
        assert torch
        if isinstance(value, torch.Tensor) and value.is_leaf and value.requires_grad:
            found[name] = "leaf"
        elif isinstance(value, torch.nn.Module) and any(p.requires_grad for p in value.parameters()):
            found[name] = "module"
    return found
