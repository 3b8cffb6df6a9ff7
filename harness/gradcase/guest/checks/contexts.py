"""A custom Function keeps a tensor as an attribute of its context, where autograd checks no version."""

from __future__ import annotations

import ast

from gradcase.guest.checks.findings import on, warn_of_read
from gradcase.guest.checks.keeping import is_through_its_holder, keep_after, keepings_in
from gradcase.guest.observe import values
from gradcase.guest.observe.events import Begin, Overwrite, Read
from gradcase.guest.observe.frames import place_of
from gradcase.guest.observe.stream import Stream
from gradcase.guest.torch_api import graph

SUBJECT = "tensors on a Function's context"
_SUMMARY = "`{}` was kept on a custom Function's context, and was overwritten before backward used it"
_ADVICE = "Keep a clone. Or pass it to save_for_backward, so that torch notices a write."
_LAYERS_WATCHED = 64


@on(Begin)
def keep(begin: Begin, stream: Stream) -> None:
    for keeping in keepings_in(begin.statement):
        holder = keeping.holder
        if isinstance(holder, ast.Attribute) and graph.is_context(values.value_of(holder.value, begin.frame)):
            keep_after(SUBJECT, keeping, begin, stream, runs=_LAYERS_WATCHED)


@on(Overwrite)
def suspect(event: Overwrite, stream: Stream) -> None:
    """What backward itself writes, such as a sum of gradients, is shared on purpose."""
    if event.kept.rule == SUBJECT:
        is_meant = is_through_its_holder(event) or stream.is_in_backward()
        (stream.kept.drop if is_meant else stream.kept.suspect)(event.kept)


@on(Read)
def warn(read: Read, stream: Stream) -> None:
    if read.kept.rule == SUBJECT and stream.is_in_backward():
        warn_of_read(read.kept, _SUMMARY, _ADVICE, place_of(read.frame), stream)
