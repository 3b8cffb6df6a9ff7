"""An optimizer computes a step's value in the memory of a running average, and then goes on averaging."""

from __future__ import annotations

import ast
from typing import Any, Dict, NamedTuple

import torch

from gradcase.guest.checks.findings import on, spoilt_values
from gradcase.guest.observe import syntax, values
from gradcase.guest.observe.events import Write
from gradcase.guest.observe.frames import Stack, capture, place_of
from gradcase.guest.observe.statements import Statement
from gradcase.guest.observe.stream import Stream
from gradcase.guest.torch_api import memory, modules, python
from gradcase.guest.torch_api.tensors import storage_of, version_of

SUBJECT = "an optimizer's averages"
_SUMMARY = (
    "{}() is used for its result, but it also changes the optimizer's state, which the next step builds on"
)
_DISTORTING = {"sqrt_", "rsqrt_", "reciprocal_", "pow_", "sign_", "div_"}
_AVERAGING = {"mul_", "lerp_", "add_", "addcmul_", "__imul__", "__iadd__"}


class _Distortion(NamedTuple):
    method: str
    statement: Statement
    stack: Stack
    storage: Any
    version: int  # afterwards


class _Distortions(Dict[int, _Distortion]):
    """By address, until the next write there."""


@on(Write)
def warn(write: Write, stream: Stream) -> None:
    tensor, frame, known = write.tensor, write.frame, stream.notes(_Distortions)
    is_an_optimizers = values.is_a(optimizer := python.first_argument(frame), torch.optim.Optimizer)
    if not (is_an_optimizers and write.call and write.statement and memory.is_readable(tensor)):
        return
    address = memory.address_of(tensor)
    if (earlier := known.pop(address, None)) and write.method in _AVERAGING and _is_next_step(write, earlier):
        summary, advice = _SUMMARY.format(earlier.method), f"Call {earlier.method[:-1]}()."
        needed = place_of(frame)
        stream.report(
            spoilt_values("aliasing", summary, advice, earlier.stack, is_certain=False, needed=needed), 1
        )
    elif earlier and earlier.statement is write.statement:  # as in x.sqrt_().add_(eps)
        known[address] = earlier._replace(version=(version_of(tensor) or 0) + 1)
    elif _distorts(write) and any(each is tensor for _, each in modules.state_of(optimizer)):
        stack = capture(frame, whole=True)
        known[address] = _Distortion(
            str(write.method), write.statement, stack, storage_of(tensor), (version_of(tensor) or 0) + 1
        )


def _distorts(write: Write) -> bool:
    """For a local variable. Dividing by a tensor may be meant to keep the state normalised."""
    assert write.statement and write.call
    node = write.statement.node
    is_for_a_value = isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Name)
    is_by_numbers = not any(values.is_a(each, torch.Tensor) for each in write.call.args)
    is_rebound = is_for_a_value and syntax.root_name(write.target) in write.statement.stored_names
    return write.method in _DISTORTING and is_for_a_value and is_by_numbers and not is_rebound


def _is_next_step(write: Write, earlier: _Distortion) -> bool:
    """The function has begun anew, and nothing has been written in between."""
    assert write.statement
    is_above = write.statement.scope is earlier.statement.scope and (
        write.statement.lines.start < earlier.statement.lines.start
    )
    is_same_memory = getattr(storage_of(write.tensor), "cdata", 0) == getattr(earlier.storage, "cdata", None)
    return is_above and is_same_memory and version_of(write.tensor) == earlier.version
