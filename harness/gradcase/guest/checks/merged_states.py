"""A function builds its result in a model's live `state_dict()`, and that model runs again as it was left."""

from __future__ import annotations

import ast
from typing import Any, Dict, NamedTuple

import torch

from gradcase.guest.advice.naming import Names
from gradcase.guest.checks import intent
from gradcase.guest.checks.findings import on, spoilt_values
from gradcase.guest.observe import statements, syntax, values
from gradcase.guest.observe.events import LayerCall, Write
from gradcase.guest.observe.frames import Stack, capture
from gradcase.guest.observe.statements import Statement
from gradcase.guest.observe.stream import Stream
from gradcase.guest.torch_api import memory, modules
from gradcase.guest.torch_api.tensors import storage_of, version_of

SUBJECT = "merged states"
_SUMMARY = "this function computes its result in a model's own parameter {}, and that model is used again"
_ADVICE = (
    "Start from copy.deepcopy(state). A state_dict() holds the live tensors, even after dict() or .copy()."
)


class _Change(NamedTuple):
    statement: Statement
    stack: Stack
    name: str
    storage: Any
    version: int | None  # loading a state raises it, even if the values are the same


class _Changes(Dict[int, _Change]):
    """By address. One parameter for each statement is enough."""


@on(Write)
def note(write: Write, stream: Stream) -> None:
    tensor, statement, changes = write.tensor, write.statement, stream.notes(_Changes)
    if not write.call or not statement:
        return
    change = changes.pop(address := memory.address_of(tensor), None)
    if change is None and _is_toward_a_result(write, statement) and stream.attention.count(statement) == 1:
        kind, name = Names().owner_of(tensor) or ("", "")  # it searches the heap
        if kind == "parameter":
            change = _Change(statement, capture(write.frame, whole=True), name, storage_of(tensor), None)
    if change and change.statement.scope is statement.scope:
        changes[address] = change._replace(version=(version_of(tensor) or 0) + 1)


def _is_toward_a_result(write: Write, statement: Statement) -> bool:
    """`merged[key] += ...` in a dict of the function's own, whose result the caller uses."""
    frame, name = write.frame, syntax.root_name(write.target)
    if not (name and isinstance(statement.node, ast.AugAssign) and isinstance(write.target, ast.Subscript)):
        return False
    holder = values.value_of(write.target.value, frame)
    if (
        not values.is_a(holder, dict)
        or type(write.tensor) is not torch.Tensor
        or name in statement.parameters()
    ):
        return False
    call = frame.f_back and statements.running_in(frame.f_back)
    is_dropped = not call or (
        isinstance(call.node, ast.Expr) and syntax.last_name(call.node.value) == frame.f_code.co_name
    )
    return (
        not is_dropped
        and not syntax.says_it_writes(frame.f_code.co_name)
        and intent.serves_the_result({name}, statement, frame)
    )


@on(LayerCall)
def warn(call: LayerCall, stream: Stream) -> None:
    changes = stream.notes(_Changes)
    for _, _, tensor in modules.own_tensors(call.module) if changes else ():
        change = changes.pop(memory.address_of(tensor), None)
        if (
            change
            and change.storage
            and not change.storage.expired()
            and version_of(tensor) == change.version
        ):
            summary, needed = _SUMMARY.format(change.name), capture(call.frame).outside_torch
            stream.report(
                spoilt_values("aliasing", summary, _ADVICE, change.stack, is_certain=False, needed=needed)
            )
