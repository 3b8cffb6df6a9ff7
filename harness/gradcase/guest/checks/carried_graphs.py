"""A write ties a lasting tensor to one step's graph, which the next backward pass finds freed."""

from __future__ import annotations

from typing import NamedTuple

import torch

from gradcase.base import torch_errors
from gradcase.guest.advice.naming import Names
from gradcase.guest.checks import refusals
from gradcase.guest.checks.findings import on, places_of_write
from gradcase.guest.observe.events import BackwardFailed, Write
from gradcase.guest.observe.frames import Stack, capture
from gradcase.guest.observe.stream import Stream
from gradcase.guest.torch_api import graph, memory
from gradcase.guest.torch_api.tensors import base_of
from gradcase.wire.findings import Finding

SUBJECT = "graphs that a write carries over"
_MARK = "gradcase: written"
_SUMMARY = "this write gave a tensor that outlives the step the step's graph, which backward has since freed"
_ADVICE = (
    "Cut the old graph off before the tensor is used again, as in cache = cache.detach(), or write detached "
    "values if no gradient is to flow through them. retain_graph=True would only make the graph grow."
)


class _Mark(NamedTuple):
    stack: Stack
    passes: int
    address: int
    extends_an_old_graph: bool


@on(Write)
def mark(write: Write, stream: Stream) -> None:
    if not write.call or write.method == "data" or not torch.is_grad_enabled():
        return
    whole, passes = base_of(write.tensor), stream.kept.passes
    earlier = whole.grad_fn.metadata.get(_MARK) if whole.grad_fn is not None else None
    had_history = whole.grad_fn is not None

    def mark_the_new_node() -> None:
        if whole.grad_fn is not None and (earlier or not had_history):
            is_old = bool(earlier and earlier.passes < passes)
            stack = capture(write.frame, whole=True)
            whole.grad_fn.metadata[_MARK] = _Mark(stack, passes, memory.address_of(whole), is_old)

    write.afterwards.append(mark_the_new_node)


@on(BackwardFailed)
def report(event: BackwardFailed, stream: Stream) -> None:
    if torch_errors.SECOND_BACKWARD not in str(event.error):
        return
    nodes = [node for node in graph.nodes_to_run(event.run.roots, ()) if _MARK in node.metadata]
    names = Names() if nodes else None
    for node in nodes:
        mark: _Mark = node.metadata[_MARK]
        assert names
        is_lasting = mark.extends_an_old_graph or names.is_held_by_a_module(mark.address)
        if is_lasting and any(map(graph.is_freed, graph.nodes_to_run([node], ()))):
            refusals.mark_explained(event.error)
            stream.report(
                Finding(
                    silent=False,
                    mechanism="recurrent-state",
                    summary=_SUMMARY,
                    advice=_ADVICE,
                    needed=event.run.stack.outside_torch,
                    module=names.module_running(mark.stack),
                    error=str(event.error),
                    **places_of_write(mark.stack),
                )
            )
            return
