"""Tells a graph that was built while the tracer was off, as in a notebook's earlier cell."""

from __future__ import annotations

import gc
from typing import Any, Sequence

from gradcase.guest.torch_api import graph, memory

_KEY = "gradcase: was traced"


def mark_live_graphs(*, were_traced: bool) -> None:
    """Those that have a mark keep it."""
    with memory.unobserved():
        for node in graph.nodes_of(
            memory.tensors_in(t for t in gc.get_objects() if type(t) not in (list, tuple))
        ):
            node.metadata.setdefault(_KEY, were_traced)


def reaches_untraced_saves(roots: Sequence[Any], inputs: Sequence[Any]) -> bool:
    earlier = [node for node in graph.nodes_to_run(roots, inputs) if node.metadata.get(_KEY) is False]
    return any(graph.slots_of(node.__class__) for node in graph.nodes_to_run(earlier, ()))
