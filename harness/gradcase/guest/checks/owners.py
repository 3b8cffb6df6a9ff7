"""Memory that has two lasting owners, each of which takes it for its own."""

from __future__ import annotations

import weakref
from typing import Any, Iterator

import torch

from gradcase.guest.advice.naming import Names
from gradcase.guest.checks.findings import on, spoilt_values
from gradcase.guest.observe import values
from gradcase.guest.observe.events import LayerCall, Step, Write
from gradcase.guest.observe.frames import Stack, capture
from gradcase.guest.observe.stream import Stream
from gradcase.guest.torch_api import memory, modules

SUBJECT = "memory with two owners"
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
_SHARED_BY_DATA = (
    "this step also moved another module's parameter, which `.data =` had put on the same memory"
)
_FOR_DATA = "Copy the values, with .data.copy_(...). To tie two weights, use one Parameter in both places."


@on(Step)
def warn_at_a_step(step: Step, stream: Stream) -> None:
    optimizers: weakref.WeakSet[Any] = stream.notes(weakref.WeakSet)
    optimizers.add(step.optimizer)
    if stream.attention.is_new((SUBJECT, id(step.optimizer))):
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
    return (pair for pair in modules.state_of(optimizer) if all(map(_has_memory, pair)))


def _has_memory(tensor: Any) -> bool:
    return memory.is_readable(tensor) and tensor.numel() > 0


class _Followers:
    """Parameters that `.data` has put on another parameter's memory."""

    def __init__(self) -> None:
        self.pairs: dict[object, set[int]] = {}  # by layout, the identities of both
        self.stepped: dict[int, tuple[object, Stack]] = {}  # by the identity of one that another's step moved


@on(Write)
def note_a_follower(write: Write, stream: Stream) -> None:
    if write.method == "data" and write.statement and write.call:
        source = values.nearest_value(getattr(write.statement.node, "value", None), write.frame)
        are_two = source is not write.tensor and all(
            values.is_a(each, torch.nn.Parameter) for each in (source, write.tensor)
        )
        if (
            are_two
            and _has_memory(source)
            and values.shares_memory(write.call.args[0], memory.address_of(source))
        ):
            stream.notes(_Followers).pairs[values.layout_of(source)] = {id(source), id(write.tensor)}


@on(Step)
def note_its_step(step: Step, stream: Stream) -> None:
    followers = stream.notes(_Followers)
    for parameter in filter(_has_memory, modules.parameters_of(step.optimizer) if followers.pairs else ()):
        for other in followers.pairs.get(layout := values.layout_of(parameter), set()) - {id(parameter)}:
            followers.stepped[other] = (layout, capture(step.frame, whole=True))


@on(LayerCall)
def warn_when_it_is_used(call: LayerCall, stream: Stream) -> None:
    followers = stream.notes(_Followers)
    for _, _, tensor in modules.own_tensors(call.module) if followers.stepped else ():
        layout, stack = followers.stepped.get(id(tensor), (None, None))
        if stack and _has_memory(tensor) and values.layout_of(tensor) == layout:
            followers.stepped.clear()
            followers.pairs.clear()
            needed = capture(call.frame).outside_torch
            stream.report(
                spoilt_values("aliasing", _SHARED_BY_DATA, _FOR_DATA, stack, is_certain=False, needed=needed)
            )
