"""An exception as data, without anything that differs between machines or runs."""

from __future__ import annotations

import os
import re
import sys
import traceback
from typing import Any

_PACKAGE = os.path.dirname(os.path.dirname(os.path.abspath(__file__))) + os.sep
_MESSAGE_KEPT = 2000
_FRAMES_KEPT = 40


def describe(error: BaseException, stage: str, case_path: str) -> dict[str, Any]:
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if not frame.filename.startswith((_PACKAGE, "<frozen"))
    ]
    lines = ["Traceback (most recent call last):"]
    for frame in frames[-_FRAMES_KEPT:]:
        lines.append(f'  File "{portable(frame.filename, case_path)}", line {frame.lineno}, in {frame.name}')
        lines += [f"    {frame.line}"] if frame.line else []
    message = portable(str(error)[:_MESSAGE_KEPT], case_path).strip()
    return {
        "types": [kind.__name__ for kind in type(error).__mro__[:-1]],
        "message": message,
        "phase": "backward" if stage == "forward" and any(map(_enters_autograd, frames)) else stage,
        "traceback": "\n".join([*lines, f"{type(error).__name__}: {message}"]),
    }


def _enters_autograd(frame: traceback.FrameSummary) -> bool:
    return frame.filename.endswith("torch/autograd/__init__.py") and frame.name in ("backward", "grad")


def portable(text: str, case_path: str) -> str:
    text = text.replace(case_path, f"cases/{os.path.basename(case_path)}")
    for folder in sorted({*sys.path, sys.prefix, os.environ["TMPDIR"]}, key=len, reverse=True):
        if len(folder) > 1 and os.path.isabs(folder):
            text = text.replace(folder + os.sep, "")
    # torch's own assertions name the folder in which it was built.
    text = re.sub(r"(?<![\w.])/[^\s\"']*/(?=(?:torch/csrc|aten/src|c10)/)", "", text)
    return re.sub(r"\b0x[0-9a-f]{6,}", "0x...", text)
