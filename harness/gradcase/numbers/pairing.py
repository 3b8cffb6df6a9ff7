"""Which tensor of one record is which of another. A fix may rename, wrap or add some."""

from __future__ import annotations

from typing import Callable, Hashable, Sequence

from gradcase.wire.record import Tracked


def start_of(tensor: Tracked) -> Hashable:
    """Both runs are seeded alike, so a tensor is known by the values that it starts with."""
    return tuple(tensor.start.shape), tuple(tensor.start.bins)


def pair(right: Sequence[Tracked], found: Sequence[Tracked], *, by_listing: bool = False) -> dict[int, int]:
    """From an index in `right` to one in `found`, by the strongest evidence first."""
    keys: list[Callable[[Tracked], Hashable]] = [
        lambda tensor: tensor.listed if by_listing else None,
        lambda tensor: (tensor.name, start_of(tensor)),
        lambda tensor: (tensor.name.rpartition(".")[2], tensor.kind, start_of(tensor)),
        # Constants such as zeros are too common to tell an independent formulation's tensors by.
        lambda tensor: (
            None
            if by_listing and len(set(tensor.start.bins)) < 2
            else (tensor.kind == "tensor", start_of(tensor))
        ),
        lambda tensor: None if by_listing else tensor.name,
    ]
    pairs: dict[int, int] = {}
    for key in keys:
        free: dict[Hashable, list[int]] = {}
        taken = set(pairs.values())
        for index, tensor in enumerate(found):
            if index not in taken and key(tensor) is not None:
                free.setdefault(key(tensor), []).append(index)
        for index, tensor in enumerate(right):
            if index not in pairs and (candidates := free.get(key(tensor))):
                pairs[index] = candidates.pop(0)
    return pairs
