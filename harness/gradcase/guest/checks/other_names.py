"""A write that looks local changes a tensor which the program goes on to read under another name."""

from __future__ import annotations

import ast
import functools
from types import FrameType
from typing import Iterator, NamedTuple

import torch

from gradcase.guest.checks.arguments import ADVICE, SUMMARY
from gradcase.guest.checks.findings import on, warn_of_read
from gradcase.guest.observe import statements, syntax, values
from gradcase.guest.observe.events import Overwrite, Read, Write
from gradcase.guest.observe.frames import Stack, capture, outside_torch, place_of
from gradcase.guest.observe.kept import Kept
from gradcase.guest.observe.statements import Statement
from gradcase.guest.observe.stream import Stream
from gradcase.guest.torch_api import memory, python
from gradcase.guest.torch_api.tensors import is_leaf

SUBJECT = "other names for a written tensor"
_MOST_FRAMES = 4
_CONVERSIONS = {"cpu", "cuda", "to", "type", "float", "double", "long", "contiguous"}


class _Victim(NamedTuple):
    name: str
    statement: Statement
    frame: FrameType
    store: ast.expr | None = None
    """The lasting container or attribute that the variable was taken from."""


@on(Write)
def keep(write: Write, stream: Stream) -> None:
    if not write.statement or not memory.address_of(write.tensor) or write.method == "data":
        return
    signs = (_bystanders, _sources_of_a_supposed_copy, _twins)
    for name, statement, frame, store in (each for sign in signs for each in sign(write, write.statement)):
        holder, place = store or syntax.variable(name), place_of(frame, statement.lines.start)
        tensor = values.value_of(syntax.variable(name), frame)
        if stream.kept.wants(SUBJECT, place) and stream.follow(frame):
            if not (kept := stream.kept.keep(SUBJECT, holder, tensor, statement, frame)):
                continue
            kept.notes = None if store else id(frame)
            if syntax.uses_after_a_call(statement, name):
                stream.after(kept, frame, statement, functools.partial(_used_at_once, kept, stream))


def _bystanders(write: Write, statement: Statement) -> Iterator[_Victim]:
    """`y = block(x)` and `total += term` read as though they made a new tensor."""
    node, tensor = statement.node, write.tensor
    is_a_sum = isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name)
    if write.by != "layer" and not (is_a_sum and tensor.requires_grad and not is_leaf(tensor)):
        return
    frame: FrameType | None = write.frame
    for _ in range(_MOST_FRAMES):
        running = statements.running_in(frame) if frame else None
        if frame is None or running is None or isinstance(running.node, ast.Expr):
            return
        rebound = {name for name in running.stored_names if not syntax.uses_after_a_call(running, name)}
        for name, value in list(frame.f_locals.items()):
            if value is tensor and name not in rebound:
                yield _Victim(name, running, frame)
        if syntax.says_it_writes(frame.f_code.co_name):
            return
        frame = outside_torch(frame.f_back)


def _sources_of_a_supposed_copy(write: Write, statement: Statement) -> Iterator[_Victim]:
    """The variable is a copy on another machine or in another branch, so no write through it is meant."""
    frame, name, address = write.frame, syntax.root_name(write.target), memory.address_of(write.tensor)
    bindings = _bindings_in_force(name, statement, frame) if name else []
    bound = [
        value for each in bindings if (value := syntax.bound_from(each)) and isinstance(each.node, ast.Assign)
    ]
    is_mixed = len(bound) == len(bindings) and any(_is_computed(value, name) for value in bound)
    for binding, value in zip(bindings, bound) if len(bound) == len(bindings) else ():
        called = {syntax.last_name(each) for each in syntax.chain(value) if isinstance(each, ast.Call)}
        source, is_converted = syntax.root_name(value), bool(called & _CONVERSIONS and syntax.aliased(value))
        shares = source and any(
            values.shares_memory(t, address) for t in values.tensors_within(frame.f_locals.get(source), 0)
        )
        if not source or not shares or not (is_converted or (is_mixed and isinstance(value, ast.Name))):
            continue
        if _is_written_back(source, name, statement, frame):
            continue
        if source != name:
            yield _Victim(source, binding, frame, None if is_converted else _store_of(source, binding, frame))
        if (
            is_converted
            and source in statement.parameters()
            and not syntax.says_it_writes(frame.f_code.co_name)
        ):
            yield from _callers_variables(frame, address)


def _bindings_in_force(name: str, statement: Statement, frame: FrameType) -> list[Statement]:
    """The nearest one above, and those in the other branches of its tests."""
    file = frame.f_code.co_filename
    nearest = statements.binding_of(name, file, statement)
    if nearest is None:
        return []
    tests = set(nearest.conditions) - set(statement.conditions)
    above = (
        each for each in statements.in_scope(file, statement.scope) if each.lines.start < nearest.lines.start
    )
    return [nearest, *(each for each in above if name in each.stored_names and tests & set(each.conditions))]


def _store_of(name: str, statement: Statement, frame: FrameType) -> ast.expr | None:
    binding = statements.binding_of(name, frame.f_code.co_filename, statement)
    value = syntax.bound_from(binding) if binding else None
    holder = (
        value.value
        if isinstance(value, ast.Subscript)
        else value
        if isinstance(value, ast.Attribute)
        else None
    )
    return holder if isinstance(holder, (ast.Name, ast.Attribute)) else None


def _is_computed(value: ast.expr, name: str | None) -> bool:
    """From other values, and not as an empty tensor that stands in for a missing one."""
    is_a_result = not syntax.aliased(value) or syntax.says_it_writes(syntax.last_name(value))
    return is_a_result and bool(set(map(syntax.root_name, syntax.reads_in(value))) - {name, "torch"})


def _is_written_back(source: str, name: str | None, statement: Statement, frame: FrameType) -> bool:
    """As an optimizer does with a float32 copy of a weight: it writes to the source in any case."""
    later = (
        each
        for each in statements.in_scope(frame.f_code.co_filename, statement.scope)
        if each.lines.start > statement.lines.start
    )
    return any(
        name in map(syntax.root_name, syntax.reads(each))
        and source in {*each.stored_names, syntax.root_name(syntax.target_of(each, None))}
        for each in later
    )


def _callers_variables(frame: FrameType, address: int) -> Iterator[_Victim]:
    caller = outside_torch(frame.f_back)
    if caller and (call := statements.running_in(caller)):
        given = [each for argument in syntax.arguments(call) for each in syntax.aliased(argument)]
        for name in {syntax.root_name(each) or "" for each in given} - call.stored_names:
            if values.shares_memory(values.value_of(syntax.variable(name), caller), address):
                yield _Victim(name, call, caller)


def _twins(write: Write, statement: Statement) -> Iterator[_Victim]:
    """Two parameters, or two variables of one loop, stand for different tensors and are given the same."""
    frame, name = write.frame, syntax.root_name(write.target)
    binding = statements.binding_of(name, frame.f_code.co_filename, statement) if name else None
    if not name or (binding and not isinstance(binding.node, ast.For)):
        return
    variables = frame.f_locals
    if not values.is_a(written := variables.get(name), torch.Tensor) or not memory.address_of(written):
        return
    for other in (binding.stored_names if binding else set(statement.parameters())) - {name}:
        is_unchanged = statements.binding_of(other, frame.f_code.co_filename, statement) is binding
        is_same = values.shares_memory(twin := variables.get(other), memory.address_of(written))
        is_scaled = write.method in ("mul_", "div_", "__imul__", "__itruediv__") or not binding
        if is_unchanged and is_same and is_scaled and values.layout_of(twin) == values.layout_of(written):
            yield _Victim(other, statement, frame)


def _used_at_once(kept: Kept, stream: Stream) -> None:
    if kept.write is not None:
        warn_of_read(kept, SUMMARY, ADVICE, kept.place, stream)


@on(Overwrite)
def suspect(event: Overwrite, stream: Stream) -> None:
    if event.kept.rule == SUBJECT:
        stream.kept.suspect(event.kept)


@on(Read)
def warn(read: Read, stream: Stream) -> None:
    kept = read.kept
    if kept.rule != SUBJECT or read.statement is kept.statement or kept.notes not in (None, id(read.frame)):
        return
    conclude = functools.partial(warn_of_read, kept, SUMMARY, ADVICE, place_of(read.frame), stream)
    if _is_a_relu(kept.write) and len(syntax.reads(read.statement)) <= 2 and syntax.arguments(read.statement):
        stream.after(kept, read.frame, read.statement, conclude)  # it may go straight into another
    else:
        conclude()


@on(Write)
def excuse_a_second_relu(write: Write, stream: Stream) -> None:
    """That one wanted the very same values."""
    for kept in list(stream.kept.suspects) if write.by == "layer" else ():
        is_the_same = kept.rule == SUBJECT and values.layout_of(write.tensor) == kept.layout
        if is_the_same and _is_a_relu(kept.write) and _is_a_relu(capture(python.frame())):
            stream.kept.drop(kept)


def _is_a_relu(stack: Stack | None) -> bool:
    return bool(stack and stack.in_torch and ".relu_(" in stack.in_torch.source)
