"""The warnings in which torch says that a behaviour will change."""

from __future__ import annotations

import dataclasses
import linecache
import re
import sys
from typing import Any

from gradcase.base.places import Place
from gradcase.guest.script.uncaught import Errors
from gradcase.guest.torch_api import python
from gradcase.wire.journal import Journal

_ABOUT_THE_FUTURE = re.compile(
    r"deprecat|future (?:\w+ )?(?:release|version)|in the future|upcoming release|(?:has|have|was) changed"
    r"|will (?:soon |eventually )?(?:be )?(?:change|remove|flip|become|no longer|stop)",
    re.IGNORECASE,
)
_MOST = 50


def report_to(journal: Journal, errors: Errors) -> None:
    seen: set[str] = set()

    def note(warning: Any, caller: Any) -> None:
        text = str(warning.message)[:2000]
        if text in seen or len(seen) >= _MOST or "torch" not in sys.modules or not _is_torchs(caller):
            return
        if _ABOUT_THE_FUTURE.search(text) and (place := errors.own_place(caller)):
            seen.add(text)
            journal.write("warning", [text, dataclasses.asdict(place)])

    python.before_each_warning(note)


def _is_torchs(caller: Any) -> bool:
    """A warning from compiled code has no frame of its own, and its caller's line does not say `warn`."""
    if caller.f_globals.get("__name__", "").partition(".")[0] in ("torch", "torchvision"):
        return True
    place = Place(python.absolute(caller.f_code.co_filename), caller.f_lineno)
    return "warn" not in linecache.getline(place.file, place.line)
