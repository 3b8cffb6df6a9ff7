"""What the checks have in common: the write that they are shown, and the finding that they make."""

from __future__ import annotations

from types import FrameType
from typing import Any, Callable, NamedTuple

from gradcase.guest.advice.naming import Names
from gradcase.guest.checks.changed_saves import places_of_write
from gradcase.guest.observe.frames import Stack
from gradcase.guest.observe.statements import Statement
from gradcase.wire.findings import Finding

# Calls the action once the frame has finished the statement, unless it raises.
AfterStatement = Callable[[FrameType, Statement, Callable[[], None]], None]


class Write(NamedTuple):
    """A write that is about to happen, as the source has it."""

    frame: FrameType  # the innermost outside torch
    statement: Statement
    target: Any  # the expression, or None
    tensor: Any
    method: str | None  # None if torch's own code does it


def spoilt_values(
    mechanism: str, summary: str, advice: str, write: Stack | None, *, is_certain: bool, **places: Any
) -> Finding:
    return Finding(
        silent=True,
        mechanism=mechanism,
        summary=summary,
        advice=advice,
        module=Names().module_running(write) if write and write.module else None,
        is_certain=is_certain,
        spoils_values=True,
        **places_of_write(write),
        **places,
    )
