"""Memory that has two lasting owners, each of which takes it for its own."""

from __future__ import annotations

import weakref
from typing import Any, Iterator

import torch

from gradcase.guest.advice.naming import Names
from gradcase.guest.checks.findings import on, spoilt_values
from gradcase.guest.observe import values
from gradcase.guest.observe.events import Step, Write
from gradcase.guest.observe.frames import capture
from gradcase.guest.observe.stream import Stream
from gradcase.guest.torch_api import memory, modules

SUBJECT = "memory with two owners"
_STEPS_WATCHED = 2
_LISTED_TWICE = (
    "repeated-update",
    "the optimizer lists {} twice, so each step updates it twice",
    "Give the optimizer each parameter once, as in dict.fromkeys(parameters).",
)
_TWO_PARAMETERS = (
    "repeated-update",
    "{} shares its memory with another parameter of this optimizer, so each step updates that memory twice",
    "Tie the weights by using one Parameter in both places, or give each memory of its own with .clone().",
)
_TWO_OPTIMIZERS = (
    "aliasing",
    "this optimizer's state for {} is another optimizer's too, so each changes the other's",
    "Load copy.deepcopy(optimizer.state_dict()). A state_dict() holds the live tensors.",
)
_SHARED_BY_DATA = "these two parameters share one memory already, so one has followed the other at every step"
_FOR_DATA = "Copy the values, with .data.copy_(...) or load_state_dict."


@on(Step)
def warn_at_a_step(step: Step, stream: Stream) -> None:
    optimizers: weakref.WeakSet[Any] = stream.notes(weakref.WeakSet)
    optimizers.add(step.optimizer)
    if stream.count((SUBJECT, id(step.optimizer))) <= _STEPS_WATCHED:
        for (mechanism, summary, advice), parameter in _shared(step.optimizer, list(optimizers)):
            owner = Names().owner_of(parameter)
            summary = summary.format(f"the parameter {owner[1]}" if owner else "a parameter")
            stream.report(
                spoilt_values(mechanism, summary, advice, capture(step.frame, whole=True), is_certain=False)
            )
            return


def _shared(optimizer: Any, optimizers: list[Any]) -> Iterator[tuple[tuple[str, str, str], Any]]:
    trained = [
        each for each in modules.parameters_of(optimizer) if each.grad is not None and _has_memory(each)
    ]
    first: dict[object, Any] = {}
    for parameter in trained:
        if (layout := values.layout_of(parameter)) in first:
            yield _LISTED_TWICE if first[layout] is parameter else _TWO_PARAMETERS, parameter
        first[layout] = parameter
    others = {
        values.layout_of(tensor): parameter
        for other in optimizers
        if other is not optimizer
        for parameter, tensor in _state_of(other)
    }
    for parameter, tensor in _state_of(optimizer):
        other = others.get(values.layout_of(tensor), parameter)
        if parameter.grad is not None and not values.shares_memory(other, memory.address_of(parameter)):
            yield _TWO_OPTIMIZERS, parameter


def _state_of(optimizer: Any) -> Iterator[tuple[Any, Any]]:
    state = modules.member(optimizer, "state")
    for parameter, entry in list(dict.items(state)) if values.is_a(state, dict) else ():
        if values.is_a(parameter, torch.Tensor) and _has_memory(parameter):
            yield from ((parameter, each) for each in values.tensors_within(entry, 1) if _has_memory(each))


def _has_memory(tensor: Any) -> bool:
    return memory.is_readable(tensor) and tensor.numel() > 0


@on(Write)
def warn_of_an_empty_copy(write: Write, stream: Stream) -> None:
    """`target.data = source.data` a second time: the program takes it for a copy that needs renewing."""
    if write.method != "data" or not write.call or not write.statement:
        return
    source = values.value_of(getattr(write.statement.node, "value", None), write.frame)
    are_two = source is not write.tensor and all(
        values.is_a(each, torch.nn.Parameter) for each in (source, write.tensor)
    )
    is_shared = are_two and _has_memory(source) and values.layout_of(source) == values.layout_of(write.tensor)
    if is_shared and stream.kept.passes:
        stack = capture(write.frame, whole=True)
        stream.report(spoilt_values("aliasing", _SHARED_BY_DATA, _FOR_DATA, stack, is_certain=False))
