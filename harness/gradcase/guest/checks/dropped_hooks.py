"""A write to a view gives it a new node, and the hooks on its old one never run."""

from __future__ import annotations

import dataclasses
import re
from typing import Iterator, NamedTuple

import torch

from gradcase.guest.checks.findings import on, spoilt_values
from gradcase.guest.observe.events import Backward, BackwardFailed, Write
from gradcase.guest.observe.frames import Stack, capture
from gradcase.guest.observe.passes import Pass
from gradcase.guest.observe.stream import Stream
from gradcase.guest.torch_api import graph
from gradcase.guest.torch_api.tensors import base_of, has_hooks, is_view
from gradcase.wire.findings import Finding

SUBJECT = "hooks on views"
_MARK = "gradcase: hooks"
_SUMMARY = "this write goes to a view that has a gradient hook, and backward no longer runs that hook"
_ADVICE = "Do not write in place here (inplace=False, or a = a + b), or write to a clone."
# FSDP gathers a layer's weights again in such a hook.
_FREED = re.compile("storage of size 0|data is not allocated yet")


class _Mark(NamedTuple):
    """It is put on the view's node, and on its base's."""

    stack: Stack
    is_hooked: bool


class _Writes:
    were_seen = False  # until then, no graph is searched


@on(Write)
def mark(write: Write, stream: Stream) -> None:
    view = write.tensor
    if write.method == "data" or not (torch.is_grad_enabled() and is_view(view) and has_hooks(view)):
        return
    stack = capture(write.frame, whole=True)
    for node in graph.nodes_of([view]):
        node.metadata[_MARK] = _Mark(stack, True)
        for below in graph.nodes_of([base_of(view)]):
            below.metadata[_MARK] = _Mark(stack, False)
        stream.notes(_Writes).were_seen = True


@on(Backward)
def warn(event: Backward, stream: Stream) -> None:
    for finding in _dropped(event.run, stream):
        stream.report(finding)


@on(BackwardFailed)
def report(event: BackwardFailed, stream: Stream) -> None:
    for finding in _dropped(event.run, stream) if _FREED.search(str(event.error)) else ():
        loud = {"silent": False, "is_certain": True, "spoils_values": False, "error": str(event.error)}
        stream.report(dataclasses.replace(finding, **loud))  # type: ignore[arg-type]


def _dropped(run: Pass, stream: Stream) -> Iterator[Finding]:
    """The pass reaches the base, and not the hooked node."""
    nodes = graph.nodes_to_run(run.roots, run.inputs) if stream.notes(_Writes).were_seen else []
    marks: list[_Mark] = [node.metadata[_MARK] for node in nodes if _MARK in node.metadata]
    for stack, is_hooked in marks:
        if not is_hooked and not any(each.is_hooked and each.stack is stack for each in marks):
            needed = run.stack.outside_torch
            yield spoilt_values("hook", _SUMMARY, _ADVICE, stack, is_certain=False, needed=needed)
