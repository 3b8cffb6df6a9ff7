"""Autocast: whether it is on, and the copies of weights that it caches."""

from __future__ import annotations

from typing import Any, Iterable, Iterator

import torch


def is_on() -> bool:
    if hasattr(torch._C, "_is_any_autocast_enabled"):  # from torch 2.0
        return bool(torch._C._is_any_autocast_enabled())
    return bool(torch.is_autocast_enabled() or getattr(torch, "is_autocast_cpu_enabled", bool)())


def casts_of_weights(nodes: Iterable[Any]) -> Iterator[tuple[Any, Any]]:
    """Each node that casts a leaf, with that leaf."""
    for node in nodes:
        if type(node).__name__.startswith(("ToCopyBackward", "CopyBackwards")):
            leaves = (getattr(child, "variable", None) for child, _ in node.next_functions)
            yield from ((node, leaf) for leaf in leaves if leaf is not None)
