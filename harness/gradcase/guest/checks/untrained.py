"""A trainable layer ran in a differentiated forward pass, and a known trap left it without a gradient."""

from __future__ import annotations

import weakref
from typing import Any, NamedTuple

import torch

from gradcase.guest.advice.naming import Names
from gradcase.guest.checks.findings import on, spoilt_values
from gradcase.guest.observe import values
from gradcase.guest.observe.events import Backward, Checkpoint, CheckpointEnd, LayerCall
from gradcase.guest.observe.frames import Stack, capture
from gradcase.guest.observe.stream import Stream
from gradcase.guest.torch_api import casting, graph, memory, modules, python

SUBJECT = "layers without a gradient"
_CACHED = (
    "autocast kept the copy of {} that it made here without gradients, and reused it where they were needed",
    "Leave the autocast block after the part without gradients, or call torch.clear_autocast_cache() there.",
)
_CHECKPOINTED = (
    "no tensor argument of this reentrant checkpoint requires a gradient, so {} inside it gets none",
    "Pass use_reentrant=False. A reentrant checkpoint follows only tensors that are its own arguments.",
)


class _Trap(NamedTuple):
    wording: tuple[str, str]
    stack: Stack


class _Layers:
    def __init__(self) -> None:
        self.cast_without_gradients: weakref.WeakKeyDictionary[Any, Stack] = weakref.WeakKeyDictionary()
        self.trapped: weakref.WeakKeyDictionary[Any, _Trap] = weakref.WeakKeyDictionary()
        self.checkpoint: Stack | None = None


@on(Checkpoint)
def note_a_checkpoint(event: Checkpoint, stream: Stream) -> None:
    is_cut = event.is_reentrant and not any(
        values.is_a(each, torch.Tensor) and each.requires_grad for each in event.arguments
    )
    is_training = is_cut and event.has_gradients
    stream.notes(_Layers).checkpoint = capture(python.frame(), whole=True) if is_training else None


@on(CheckpointEnd)
def note_its_end(event: CheckpointEnd, stream: Stream) -> None:
    stream.notes(_Layers).checkpoint = None


@on(LayerCall)
def note_a_layer(call: LayerCall, stream: Stream) -> None:
    layers, module = stream.notes(_Layers), call.module
    if not (layers.checkpoint or casting.is_on()) or "__eq__" in vars(type(module)):
        return
    if not modules.is_module(module) or not _weights(module):
        return
    if layers.checkpoint:
        layers.trapped[module] = _Trap(_CHECKPOINTED, layers.checkpoint)
    elif casting.is_on() and not torch.is_grad_enabled():
        layers.cast_without_gradients[module] = capture(call.frame, whole=True)
    elif casting.is_on() and module in layers.cast_without_gradients:
        layers.trapped[module] = _Trap(_CACHED, layers.cast_without_gradients.pop(module))


@on(Backward)
def warn(event: Backward, stream: Stream) -> None:
    layers = stream.notes(_Layers)
    trapped, layers.checkpoint = list(layers.trapped.items()), None
    if not trapped or event.run.inputs:
        return
    layers.trapped.clear()
    reached = set(map(id, graph.leaves_below(event.run.roots)))
    for module, ((summary, advice), stack) in trapped:
        if missed := [each for each in _weights(module) if id(each) not in reached and each.grad is None]:
            owner = Names().owner_of(missed[0])
            summary = summary.format(f"the parameter {owner[1]}" if owner else "a parameter")
            needed = event.run.stack.outside_torch
            stream.report(
                spoilt_values("lost-write", summary, advice, stack, is_certain=False, needed=needed)
            )
            return


def _weights(module: Any) -> list[Any]:
    own = (tensor for kind, _, tensor in modules.own_tensors(module) if kind == "parameter")
    return [each for each in own if each.requires_grad and memory.address_of(each)]
