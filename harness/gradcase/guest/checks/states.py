"""A `state_dict()` is kept as though it were a copy, and the model goes on changing."""

from __future__ import annotations

from gradcase.guest.checks.findings import OVERWRITTEN_BEFORE_USE, on, warn_of_read
from gradcase.guest.checks.keeping import (
    await_its_read,
    is_written_in_a_loop_of,
    keep_after,
    keepings_in,
    meets_itself,
)
from gradcase.guest.observe import syntax
from gradcase.guest.observe.events import Begin, Overwrite, Read
from gradcase.guest.observe.frames import place_of
from gradcase.guest.observe.stream import Stream

SUBJECT = "kept states"
FOR_STATE = "Keep copy.deepcopy(x.state_dict()). A state_dict() holds the live tensors, even after .copy()."


@on(Begin)
def keep(begin: Begin, stream: Stream) -> None:
    statement = begin.statement
    asks_for_live_tensors = any(getattr(node, "arg", "") == "keep_vars" for node in statement.walk())
    if "state_dict" in syntax.called(statement) and not asks_for_live_tensors:
        for keeping in keepings_in(statement):
            if syntax.aliased(keeping.value):
                keep_after(SUBJECT, keeping, begin, stream)


@on(Overwrite)
def suspect(event: Overwrite, stream: Stream) -> None:
    if event.kept.rule == SUBJECT:
        await_its_read(event, stream)


@on(Read)
def warn(read: Read, stream: Stream) -> None:
    if read.kept.rule != SUBJECT:
        return
    kept, taken = read.kept, read.kept.statement
    # Taken once before the training, it may be meant to give the final weights.
    may_be_for_the_end = (
        taken.scope is read.statement.scope and not taken.around and stream.kept.passes > kept.kept_at
    )
    if meets_itself(read) or not (_is_a_live_view(read) or may_be_for_the_end):
        warn_of_read(kept, OVERWRITTEN_BEFORE_USE, FOR_STATE, place_of(read.frame), stream)
    elif _is_a_live_view(read):
        stream.kept.close(kept)


def _is_a_live_view(read: Read) -> bool:
    """It is taken once and used again and again, as for a running average."""
    taken, used = read.kept.statement, read.statement
    if taken.loops:
        return False
    if taken.scope is used.scope:
        # A loop without the write may merely go through the state's entries.
        return is_written_in_a_loop_of(used, read.kept)
    return getattr(taken.scope, "name", "__init__") == "__init__"
