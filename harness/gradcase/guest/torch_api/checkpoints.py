"""How torch.utils.checkpoint holds the function that it will run again."""

from __future__ import annotations

from types import FrameType
from typing import Any

import torch.utils.checkpoint

# Its forward takes the function first, and leaves it in `ctx.run_function` for backward.
REENTRANT: Any = torch.utils.checkpoint.CheckpointFunction


def function_in_progress(frame: FrameType | None) -> Any:
    """While a non-reentrant checkpoint sets up its hooks."""
    while frame is not None:
        if frame.f_code.co_filename == torch.utils.checkpoint.__file__:
            name = frame.f_code.co_name
            if name.startswith("_checkpoint_without_reentrant"):
                return frame.f_locals.get("fn", frame.f_locals.get("function"))
            if name.startswith("unpack"):  # these are the hooks of the second run
                return None
        frame = frame.f_back
    return None
