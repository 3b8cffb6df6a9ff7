"""A variable is taken from a constant table at each run, and `+=` changes that table for all later runs."""

from __future__ import annotations

import ast
import functools
from types import FrameType
from typing import Any, Dict, NamedTuple, Set

import torch

from gradcase.guest.checks.findings import on, spoilt_values
from gradcase.guest.observe import statements, syntax, values
from gradcase.guest.observe.events import Write
from gradcase.guest.observe.frames import capture, place_of
from gradcase.guest.observe.statements import Statement
from gradcase.guest.observe.stream import Stream
from gradcase.guest.torch_api import memory, modules
from gradcase.guest.torch_api.tensors import base_of, storage_of

SUBJECT = "buffers and caches"
_SUMMARY = "`{}` is the memory of {}, so each run of this line starts from the last one's result"
_ADVICE = "Compute a new tensor, as in a = a + b."
_MEMOISED = type(functools.lru_cache(len))


class _Run(NamedTuple):
    storage: Any
    as_left: object
    operand: object
    has_changed: bool  # in this run or an earlier one


class _Runs(Dict[Statement, _Run]):
    """The latest of each."""


class _States(Set[Statement]):
    """Those that update a state on purpose."""


@on(Write)
def warn(write: Write, stream: Stream) -> None:
    statement, frame, table = write.statement, write.frame, base_of(write.tensor)
    node = statement and statement.node
    if not (
        statement and write.call and isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name)
    ):
        return
    name = node.target.id
    binding = statements.binding_of(name, frame.f_code.co_filename, statement)
    if not binding or not _is_one_step_of_a_computation(name, binding, statement, frame):
        return
    holder = _holder(syntax.bound_from(binding), write)
    if (
        not holder
        or statement in stream.notes(_States)
        or not memory.is_readable(table)
        or not (storage := storage_of(table))
    ):
        return
    runs, before = stream.notes(_Runs), memory.fingerprint(table)
    last = runs[statement] if statement in runs and runs[statement].storage.cdata == storage.cdata else None
    # A state starts with one value throughout, or is also changed elsewhere.
    if last.as_left != before if last else _is_uniform(table):
        stream.notes(_States).add(statement)
        return
    stack, taken = capture(frame, whole=True), place_of(frame, binding.lines.start)
    operand = list(map(memory.fingerprint, memory.tensors_in(write.call.args)))

    def conclude() -> None:
        after, had_changed = memory.fingerprint(table), bool(last and last.has_changed)
        runs[statement] = _Run(storage, after, operand, had_changed or after != before)
        if last and had_changed and (after != before or operand != last.operand):
            summary = _SUMMARY.format(name, holder)
            stream.report(spoilt_values("aliasing", summary, _ADVICE, stack, is_certain=False, saved=taken))

    write.afterwards.append(conclude)


def _is_one_step_of_a_computation(name: str, binding: Statement, write: Statement, frame: FrameType) -> bool:
    """An update would depend on the old values, or on a condition, or have several steps, or come last."""
    below = statements.in_scope(frame.f_code.co_filename, write.scope)
    below = [each for each in below if each.lines.start > binding.lines.start]
    readers = [each for each in below if name in map(syntax.root_name, syntax.reads(each))]
    writers = [each for each in below if syntax.root_name(syntax.target_of(each, None)) == name]
    return (
        binding.around == write.around
        and writers == [write]
        and bool(readers)
        and readers[0].lines.start > write.lines.start
    )


def _holder(value: ast.expr | None, write: Write) -> str | None:
    frame = write.frame
    assert write.call
    if isinstance(value, ast.Call) and _caches(value, frame):
        return f"the cached result of {syntax.last_name(value)}()"
    source = values.nearest_value(value, frame)
    is_a_part = any(isinstance(each, ast.Subscript) for each in syntax.chain(value))
    if is_a_part and values.is_a(write.call.args[0], torch.Tensor) and source is not write.tensor:
        owner = values.value_of(syntax.variable(syntax.root_name(value) or ""), frame)
        for kind, name, tensor in modules.own_tensors(owner) if modules.is_running(owner, frame) else ():
            if (
                kind == "buffer"
                and tensor is source
                and values.shares_memory(tensor, memory.address_of(write.tensor))
            ):
                return f"the buffer `{name}`"
    return None


def _caches(call: ast.Call, frame: FrameType) -> bool:
    """By functools, or by storing its result if it is missing."""
    if type(values.value_of(call.func, frame)) is _MEMOISED:
        return True
    return any(
        getattr(each.scope, "name", None) == syntax.last_name(call)
        and any(isinstance(node, ast.NotIn) for test in each.conditions for node in ast.walk(test))
        and any(isinstance(target, ast.Subscript) for target in syntax.stored(each))
        for each in statements.in_file(frame.f_code.co_filename)
    )


def _is_uniform(tensor: Any) -> bool:
    with memory.out_of_sight():
        flat = memory.detached(tensor).reshape(-1)
        return bool((flat == flat[:1]).all())
