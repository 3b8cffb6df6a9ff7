"""Put on PYTHONPATH by `gradcase try`, so that the script itself runs exactly as under `python`.

At exit it describes an uncaught exception on standard error, behind a mark that only the host knows.
"""

from __future__ import annotations

import atexit
import json
import os
import sys
import traceback
from typing import Any

_MARK = os.environ.pop("GRADCASE_MARK", None)  # popped, so that the script's children stay quiet
_OWNER = os.getpid()


def _report() -> None:
    error = getattr(sys, "last_value", None)
    if error is None or os.getpid() != _OWNER:
        return
    main = getattr(sys.modules["__main__"], "__dict__", {})
    own_frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__) if frame.f_globals is main]
    report = {
        "types": [kind.__name__ for kind in type(error).__mro__[:-1]],
        "message": str(error)[:2000],
        "frames": [
            [f.filename, f.lineno, f.name, f.line or ""]
            for f in traceback.extract_tb(error.__traceback__)[-40:]
        ],
        "unparsed": getattr(error, "filename", None) if isinstance(error, SyntaxError) else None,
        "trainable": {
            name: kind for frame in own_frames[:2] for name, kind in _trainable(frame.f_locals).items()
        },
    }
    os.write(2, f"\n{_MARK}{json.dumps(report, ensure_ascii=False)}\n".encode(errors="replace"))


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


if _MARK:
    atexit.register(_report)
