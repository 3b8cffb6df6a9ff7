"""What the checks have in common: how one asks for an event, and the finding that it makes."""

from __future__ import annotations

from typing import Any, Callable, TypeVar

from gradcase.base.places import Place
from gradcase.guest.advice.naming import Names
from gradcase.guest.observe.frames import Stack
from gradcase.guest.observe.kept import Kept
from gradcase.guest.observe.origins import building_of
from gradcase.guest.observe.stream import Stream
from gradcase.guest.torch_api.modules import DDP_FILE
from gradcase.wire.findings import Finding

Event = TypeVar("Event")
OVERWRITTEN_BEFORE_USE = "`{}` was kept without a copy, and was overwritten before it was used"
KEEP_A_COPY = (
    "Keep a copy, with .clone(). After .detach(), .data, .cpu() or .numpy() the memory is still shared."
)


def on(event: type[Event]) -> Callable[[Callable[[Event, Stream], None]], Callable[[Event, Stream], None]]:
    def mark(check: Callable[[Event, Stream], None]) -> Callable[[Event, Stream], None]:
        check.event = event  # type: ignore[attr-defined]
        return check

    return mark


def is_broadcast(stack: Stack) -> bool:
    return bool(stack.in_torch and stack.in_torch.file.endswith(DDP_FILE))


def places_of_write(stack: Stack | None, saved: Stack | None = None) -> dict[str, Any]:
    """The fields of a finding that say where the write was."""
    clues = {
        **building_of(stack),
        **({"saved by": saved.in_user_code} if saved and saved.in_user_code else {}),
    }
    if stack is None:
        return {"clues": clues}
    caller = stack.in_user_code if stack.in_user_code != stack.outside_torch else None
    return {
        "write": stack.outside_torch,
        "inside": stack.in_torch,
        "caller": caller,
        "callers": stack.callers,
        "clues": clues,
    }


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


def warning_of_read(kept: Kept, summary: str, advice: str, read: Place) -> Finding:
    """With who kept the memory, who wrote it, who read it, and how far it had moved."""
    distance = kept.earlier.distance(kept.watched.tensor)
    summary = summary.format(kept.name) + (f": {distance}" if distance else "")
    return spoilt_values(
        "aliasing", summary, advice, kept.write, is_certain=False, saved=kept.place, needed=read
    )


def warn_of_read(kept: Kept, summary: str, advice: str, read: Place, stream: Stream) -> None:
    if kept in stream.kept.all:
        stream.report(warning_of_read(kept, summary, advice, read), stream.kept.passes - kept.since)
        stream.kept.close(kept)
