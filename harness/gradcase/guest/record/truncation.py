"""What a script means by a state that it carries from step to step: the gradient ends at the state.

As written, each backward pass runs on into all earlier steps, through weights that have changed since.
"""

from __future__ import annotations

import functools
from typing import Any, Sequence

from gradcase.base.places import Place
from gradcase.guest.record.search import search
from gradcase.guest.torch_api import graph


class Truncation:
    def __init__(self) -> None:
        self.carried: list[list[str]] = []
        """For each tensor that the second step takes from the first, its names at the backward call."""
        self._spent: dict[Place, set[Any]] = {}  # the nodes that existed at the passes of one line
        self._names: dict[Any, list[str]] = {}

    def before_pass(self, roots: Sequence[Any], line: Place, variables: dict[str, Any]) -> None:
        spent = self._spent.setdefault(line, set())
        new = graph.nodes_above(roots, spent)
        borders: dict[Any, None] = {}
        for node in new:
            edges = node.next_functions
            if ends := [at for at, (child, _) in enumerate(edges) if child in spent]:
                node.register_hook(functools.partial(_zeroed, ends))
                borders.update({edges[at]: None for at in ends})
        self.carried = self.carried or [self._names.get(edge, []) for edge in borders]
        alive = [
            found
            for variable in variables.items()
            for found in search([variable])
            if found.kind in ("tensor", "buffer") and found.tensor.requires_grad
        ]
        # A state need not lead to this step's loss, as an LSTM's does not.
        new += graph.nodes_above([found.tensor for found in alive], spent)
        spent.update(node for node in new if node.next_functions)
        for name, _, tensor in () if self.carried else alive:
            self._names.setdefault((tensor.grad_fn, tensor.output_nr), []).append(name)


def _zeroed(ends: list[int], gradients: Sequence[Any], _: object) -> tuple[Any, ...]:
    return tuple(each * 0 if at in ends and each is not None else each for at, each in enumerate(gradients))
