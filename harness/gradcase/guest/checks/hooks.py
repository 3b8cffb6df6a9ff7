"""A forward hook keeps a layer's input or output without a copy, and a later layer overwrites it."""

from __future__ import annotations

import ast
from typing import Any

from gradcase.guest.checks.findings import KEEP_A_COPY, on, warn_of_read
from gradcase.guest.checks.keeping import await_its_read, keep_after, keepings_in
from gradcase.guest.observe import syntax, values
from gradcase.guest.observe.events import Begin, Overwrite, Read
from gradcase.guest.observe.frames import place_of
from gradcase.guest.observe.stream import Stream
from gradcase.guest.torch_api import modules

SUBJECT = "values that a hook keeps"
_SUMMARY = "`{}` was kept by a forward hook without a copy, and was overwritten before it was used"


@on(Begin)
def keep(begin: Begin, stream: Stream) -> None:
    statement, frame = begin
    for keeping in keepings_in(statement) if modules.is_forward_hook(frame) else ():

        def keep_with_its_keys(tensor: Any, holder: ast.expr = keeping.holder) -> None:
            if kept := stream.kept.keep(SUBJECT, holder, tensor, statement, frame):
                kept.notes = values.keys_of(tensor, values.value_of(holder, frame))

        if getattr(keeping.holder, "id", None) not in frame.f_code.co_varnames:
            keep_after(SUBJECT, keeping, begin, stream, keep_with_its_keys)


@on(Overwrite)
def suspect(event: Overwrite, stream: Stream) -> None:
    if event.kept.rule == SUBJECT:
        await_its_read(event, stream)


@on(Read)
def warn(read: Read, stream: Stream) -> None:
    kept, expression, _, frame = read
    if kept.rule == SUBJECT:
        taken = (each for each in syntax.chain(expression) if isinstance(each, ast.Subscript))
        key = [None, *(values.value_of(syntax.key_of(each), frame) for each in taken)][-1]
        # The layer that wrote it may have kept it too, under another key.
        if not kept.notes or type(key) not in (int, str) or key in kept.notes:
            warn_of_read(kept, _SUMMARY, KEEP_A_COPY, place_of(frame), stream)
