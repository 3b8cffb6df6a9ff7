"""A function changes its argument's memory on the way to its result, and a caller reads that memory again."""

from __future__ import annotations

import ast
import dataclasses
import functools
from types import CodeType, FrameType
from typing import Any, Iterator

import torch

from gradcase.guest.checks import intent
from gradcase.guest.checks.findings import on, warn_of_read
from gradcase.guest.checks.keeping import meets_itself
from gradcase.guest.observe import statements, syntax, values
from gradcase.guest.observe.events import Call, Overwrite, Read, Write
from gradcase.guest.observe.frames import outside_torch, place_of
from gradcase.guest.observe.kept import Kept, slot_of
from gradcase.guest.observe.statements import Statement
from gradcase.guest.observe.stream import Stream
from gradcase.guest.torch_api import graph, memory, python
from gradcase.guest.torch_api.tensors import base_of, is_leaf

SUBJECT = "changed arguments"
SUMMARY = "`{}` was overwritten here, and is used again as though it had not been"
ADVICE = "Do not write in place here (inplace=False, or a = a + b), or pass a clone."
_MOST_FRAMES, _MOST_ELEMENTS = 16, 1 << 24


@dataclasses.dataclass
class _Notes:
    writer: CodeType
    part: object  # the layout of what it wrote
    is_a_store: bool  # then only a comparison with itself shows that a copy was expected
    as_left: object = None  # its fingerprint once the call was over
    is_passed_again: bool = False
    was_changed_before: bool = False


@on(Write)
def keep(write: Write, stream: Stream) -> None:
    address, statement = memory.address_of(write.tensor), write.statement
    if write.by in ("layer", "initialiser") or write.method == "data" or not statement or not address:
        return
    names = _names_for(address, write.frame)
    root = syntax.root_name(write.target)
    if not names & set(statement.parameters()) or (root and root not in names):
        return
    holders = [each for each in _holders(address, write.frame, statement) if not _is_trained(each[1])]
    # The function may take its own argument for the old values, too.
    own = [
        syntax.variable(name) for name in names.intersection(statement.parameters()) if root and name != root
    ]
    own = [each for each in own if values.is_a(values.value_of(each, write.frame), torch.Tensor)]
    holders += [(each, values.value_of(each, write.frame), statement, write.frame) for each in own]
    if not holders:
        return
    if root in statement.parameters():  # the others may be other parts of one tensor
        names -= set(statement.parameters()) - {root}
    is_a_store = _was_blank(write.tensor, stream) or intent.keeps_stores(names, statement, write.frame)
    for holder, tensor, call, frame in holders:
        earlier = stream.kept.find(SUBJECT, slot_of(holder, frame), tensor)
        is_again = bool(earlier and earlier.notes.is_passed_again)
        if (earlier and not is_again) or not stream.kept.wants(SUBJECT, place_of(frame, call.lines.start)):
            continue
        is_again = is_again and bool(earlier and earlier.notes.part == values.layout_of(write.tensor))
        if earlier:
            stream.kept.drop(earlier)
        if kept := stream.kept.keep(SUBJECT, holder, tensor, call, frame):
            kept.notes = _Notes(
                write.frame.f_code,
                values.layout_of(write.tensor),
                is_a_store or frame is write.frame,
                was_changed_before=is_again,
            )
            stream.after(kept, frame, call, functools.partial(_end_call, kept, holder, stream))


def _names_for(address: int, frame: FrameType) -> set[str]:
    variables = list(frame.f_locals.items())
    return {
        name
        for name, value in variables
        if address in map(memory.address_of, values.tensors_within(value, 3))
    }


def _holders(
    address: int, frame: FrameType, statement: Statement
) -> Iterator[tuple[ast.expr, Any, Statement, FrameType]]:
    """In each caller that did not ask for the write."""
    is_a_side_effect = False
    for _ in range(_MOST_FRAMES):
        caller = outside_torch(frame.f_back)
        call = statements.running_in(caller) if caller else None
        if caller is None or call is None or syntax.says_it_writes(frame.f_code.co_name):
            return
        if frame.f_code.co_name not in statements.COMPREHENSIONS:
            names = _names_for(address, frame)
            if graph.is_context(python.first_argument(frame)) or intent.offers_a_copy(
                names, statement, frame
            ):
                return
            uses_the_result = not isinstance(call.node, ast.Expr) or not _is_the_whole_statement(frame, call)
            is_a_side_effect |= uses_the_result and intent.serves_the_result(names, statement, frame)
            stored = [each for each in syntax.stored(call) if not isinstance(each, ast.Name)]
            if any(values.shares_memory(values.value_of(each, caller), address) for each in stored):
                return  # the result takes the argument's place for good
            if is_a_side_effect and caller.f_code.co_name != "__getitem__":  # datasets have their own rule
                yield from (
                    (holder, tensor, call, caller) for holder, tensor in _given(address, call, caller)
                )
        frame, statement = caller, call


def _is_the_whole_statement(callee: FrameType, call: Statement) -> bool:
    """As `f(x)` is, and `print(f(x))` and `f(x).backward()` are not."""
    calls = [node for node in call.walk() if isinstance(node, ast.Call)]
    return all(map(syntax.aliased, calls[1:])) or syntax.last_name(calls[0]) == callee.f_code.co_name


def _given(address: int, call: Statement, frame: FrameType) -> Iterator[tuple[ast.expr, Any]]:
    """The holders behind the call's arguments, and its object's attributes for the same tensor."""
    for source in (each for argument in syntax.arguments(call) for each in syntax.aliased(argument)):
        holders = (each for each in syntax.chain(source) if isinstance(each, (ast.Name, ast.Attribute)))
        holder = next((each for each in holders if getattr(each, "attr", "") != "data"), None)
        is_a_gradient = "grad" in map(syntax.last_name, filter(syntax.inner, syntax.chain(source)))
        tensors = () if is_a_gradient else values.tensors_within(values.nearest_value(source, frame))
        for tensor in (each for each in tensors if holder and values.shares_memory(each, address)):
            assert holder
            name = getattr(holder, "id", "")
            if name not in call.stored_names or syntax.uses_after_a_call(call, name):
                yield holder, tensor
            yield from ((attribute, tensor) for attribute in values.attributes_for(tensor, frame))


def _is_trained(tensor: Any) -> bool:
    return values.is_a(tensor, torch.nn.Parameter) or (tensor.requires_grad and is_leaf(tensor))


def _was_blank(tensor: Any, stream: Stream) -> bool:
    """A cache or a sum starts without data. That is remembered, since only its first write can show it."""
    whole, blank = base_of(tensor), stream.notes(set)
    key = (memory.address_of(whole), whole.numel())
    if key not in blank and memory.is_readable(whole) and whole.numel() <= _MOST_ELEMENTS:
        with memory.out_of_sight():
            whole = memory.detached(whole)
            if not whole.is_complex() and any(
                bool((whole == mark).all()) for mark in (0, -1)[: 1 + whole.is_signed()]
            ):
                blank.add(key)
    return key in blank


def _end_call(kept: Kept, holder: ast.expr, stream: Stream) -> None:
    if kept not in stream.kept.all:
        return
    stream.watchlist.update(kept.watched)
    if kept.write is None or kept not in stream.kept.all:
        stream.kept.drop(kept)
    elif not kept.notes.is_a_store and syntax.uses_after_a_call(kept.statement, getattr(holder, "id", "")):
        warn_of_read(kept, SUMMARY, ADVICE, kept.place, stream)
    else:
        kept.notes.as_left = memory.fingerprint(kept.watched.tensor)


@on(Overwrite)
def suspect(event: Overwrite, stream: Stream) -> None:
    kept = event.kept
    if kept.rule == SUBJECT and kept.notes.was_changed_before and not kept.notes.is_a_store:
        warn_of_read(kept, SUMMARY, ADVICE, kept.place, stream)
    elif kept.rule == SUBJECT:
        stream.kept.suspect(kept)


@on(Call)
def note_a_second_call(call: Call, stream: Stream) -> None:
    for kept in list(stream.kept.suspects):
        if kept.rule == SUBJECT and kept.notes.writer is call.frame.f_code and not kept.notes.is_a_store:
            kept.notes.is_passed_again = _is_as_left(kept)


@on(Read)
def warn(read: Read, stream: Stream) -> None:
    """The same call may come again: that does harm only if it changes the tensor once more."""
    kept = read.kept
    if kept.rule != SUBJECT or read.statement is kept.statement:
        return
    if not _is_as_left(kept) or (kept.notes.is_a_store and not meets_itself(read)):
        stream.kept.excuse(kept)
    else:
        warn_of_read(kept, SUMMARY, ADVICE, place_of(read.frame), stream)


def _is_as_left(kept: Kept) -> bool:
    """Otherwise its owner has filled it anew."""
    return kept.notes.as_left in (None, memory.fingerprint(kept.watched.tensor))
