"""An exception as data, without anything that differs between machines or runs."""

from __future__ import annotations

import os
import re
import sys
import traceback
from typing import Any, NamedTuple

from gradcase.base.package import PACKAGE
from gradcase.base.places import Place

_HIDDEN = (os.path.join(PACKAGE, ""), "<frozen")
_MESSAGE_KEPT = 2000
_FRAMES_KEPT = 40


class Describer(NamedTuple):
    path: str
    """The case or script that runs."""
    shown_as: str

    def failure(self, error: BaseException, stage: str) -> dict[str, Any]:
        frames = _frames(error)
        lines = ["Traceback (most recent call last):"]
        for frame in frames[-_FRAMES_KEPT:]:
            lines.append(f'  File "{self.portable(frame.filename)}", line {frame.lineno}, in {frame.name}')
            lines += [f"    {frame.line}"] if frame.line else []
        message = self.portable(str(error)[:_MESSAGE_KEPT]).strip()
        return {
            "types": [kind.__name__ for kind in type(error).__mro__[:-1]],
            "message": message,
            "phase": "backward" if stage == "forward" and any(map(_enters_autograd, frames)) else stage,
            "traceback": "\n".join([*lines, f"{type(error).__name__}: {message}"]),
        }

    def places(self, error: BaseException) -> list[Place]:
        return [Place(self.portable(f.filename), f.lineno or 0, f.line or "") for f in _frames(error)]

    def portable(self, text: str) -> str:
        text = text.replace(self.path, self.shown_as)
        for folder in sorted({*map(str, sys.path), sys.prefix, os.environ.get("TMPDIR", "")}, key=len)[::-1]:
            if len(folder) > 1 and os.path.isabs(folder):
                text = text.replace(folder + os.sep, "")
        # torch's own assertions name the folder in which it was built.
        text = re.sub(r"(?<![\w.])/[^\s\"']*/(?=(?:torch/csrc|aten/src|c10)/)", "", text)
        return re.sub(r"\b0x[0-9a-f]{6,}", "0x...", text)


def _frames(error: BaseException) -> list[traceback.FrameSummary]:
    return [
        frame for frame in traceback.extract_tb(error.__traceback__) if not frame.filename.startswith(_HIDDEN)
    ]


def _enters_autograd(frame: traceback.FrameSummary) -> bool:
    return frame.filename.endswith("torch/autograd/__init__.py") and frame.name in ("backward", "grad")
