"""A list gets the same memory again and again, and is taken for a history of its values."""

from __future__ import annotations

import ast
import functools
from typing import Any

import torch

from gradcase.guest.checks.findings import KEEP_A_COPY, OVERWRITTEN_BEFORE_USE, on, warn_of_read
from gradcase.guest.checks.keeping import (
    Keeping,
    is_through_its_holder,
    is_written_in_a_loop_of,
    keep_after,
    keepings_in,
    some_tensors_of,
)
from gradcase.guest.checks.states import FOR_STATE
from gradcase.guest.observe import statements, syntax, values
from gradcase.guest.observe.events import Begin, Overwrite, Read
from gradcase.guest.observe.frames import place_of
from gradcase.guest.observe.kept import slot_of
from gradcase.guest.observe.stream import Stream
from gradcase.guest.torch_api import memory, modules
from gradcase.guest.torch_api.tensors import is_leaf

SUBJECT = "lists of kept values"
_ITEM, _RESULT = "item", "result"
_SUMMARIES = {
    _ITEM: "`{}` holds this very tensor and not a copy, so its earlier items have been overwritten",
    _RESULT: OVERWRITTEN_BEFORE_USE,
}
_ALIASING = {"state_dict", "detach", "data", "numpy"}


@on(Begin)
def keep(begin: Begin, stream: Stream) -> None:
    statement, frame = begin
    node = statement.node
    if isinstance(node, ast.Return) and syntax.called(statement) & _ALIASING and syntax.aliased(node.value):
        is_wanted = stream.kept.wants_a_run(_RESULT, place_of(frame, statement.lines.start))
        if is_wanted and frame.f_code.co_name not in statements.COMPREHENSIONS:
            stream.after(_RESULT, frame, statement, lambda: _keep_result(begin, stream))
        return
    for keeping in keepings_in(statement):
        is_a_state = "state_dict" in syntax.called(statement) and syntax.aliased(keeping.value)
        is_a_list = keeping.is_item or isinstance(keeping.value, ast.List)
        if is_a_list and not is_a_state and not modules.is_forward_hook(frame):
            keep_after(_ITEM, keeping, begin, stream, functools.partial(_keep_item, keeping, begin, stream))


def _keep_item(keeping: Keeping, begin: Begin, stream: Stream, tensor: Any) -> None:
    statement, frame = begin
    holder = values.value_of(keeping.holder, frame)
    if not values.is_container(holder) or not memory.is_readable(tensor):
        return
    earlier = stream.kept.find(_ITEM, slot_of(keeping.holder, frame), tensor)
    if earlier and earlier.write:
        held = filter(memory.address_of, values.tensors_within(holder))
        if (
            earlier.statement is statement
            and sum(values.layout_of(each) == earlier.layout for each in held) > 1
        ):
            earlier.notes = earlier.is_awaited = True
            return
        stream.kept.drop(earlier)
    stream.kept.keep(_ITEM, keeping.holder, tensor, statement, frame)


def _keep_result(begin: Begin, stream: Stream) -> None:
    """Whoever holds it, it is suspect once the function has given out the same memory again."""
    statement, frame = begin
    for tensor in filter(memory.is_readable, some_tensors_of(stream.returned)):
        earlier = stream.kept.find(_RESULT, place_of(frame, statement.lines.start), tensor)
        if earlier and earlier.write and not earlier.original.is_of(tensor):
            earlier.notes = True
        stream.kept.keep(_RESULT, None, tensor, statement, frame)


@on(Overwrite)
def wait_for_the_next(event: Overwrite, stream: Stream) -> None:
    """Its notes become True once the list is known to be spoilt."""
    kept = event.kept
    if kept.rule == _RESULT:
        stream.kept.suspect(kept, is_awaited="state_dict" in syntax.called(kept.statement))
    elif kept.rule == _ITEM and is_through_its_holder(event):
        stream.kept.drop(kept)
    elif kept.rule == _ITEM:
        # A list of features needs no second addition.
        kept.notes = event.is_by_a_layer or _looks_like_a_new_value(event)
        stream.kept.suspect(kept, is_awaited=is_written_in_a_loop_of(kept.statement, kept))


def _looks_like_a_new_value(event: Overwrite) -> bool:
    """As `loss += penalty` does, on a tensor that autograd follows."""
    _, frame, statement, target, _ = event
    if not (
        frame and statement and isinstance(statement.node, ast.AugAssign) and isinstance(target, ast.Name)
    ):
        return False
    written = values.value_of(target, frame)
    return values.is_a(written, torch.Tensor) and written.requires_grad and not is_leaf(written)


@on(Read)
def warn(read: Read, stream: Stream) -> None:
    kept, expression, _, frame = read
    taken = (each for each in syntax.chain(expression) if isinstance(each, ast.Subscript))
    keys = [values.value_of(syntax.key_of(each), frame) for each in taken]
    takes_the_latest = any(type(key) is int and key == -1 for key in keys)
    if kept.notes is True and (kept.rule == _RESULT or (kept.rule == _ITEM and not takes_the_latest)):
        kept.name = kept.name or syntax.root_name(expression) or ""
        advice = FOR_STATE if "state_dict" in syntax.called(kept.statement) else KEEP_A_COPY
        warn_of_read(kept, _SUMMARIES[kept.rule], advice, place_of(frame), stream)
