"""A run with autograd off, in which torch allows every write.

Backward passes hand out made-up gradients in proportion to the loss. So optimizers and averages still move,
and two programs that agree in all but autograd have the same record.
"""

from __future__ import annotations

from collections import OrderedDict
from typing import Any, Callable, Sequence

import torch

from gradcase.guest.record.recorder import Recorder
from gradcase.guest.record.sketch import direction
from gradcase.guest.torch_api.patches import Patches


class RecorderWithoutAutograd(Recorder):
    def __init__(self, makes_up_gradients: bool) -> None:
        super().__init__()
        self.cuts = 0
        """How often the program has stopped a gradient on purpose, before its first backward pass."""
        self._is_counting = False
        self._rate = 0.01 * makes_up_gradients

    def install(self, patches: Patches) -> None:
        super().install(patches)
        patches.enter_context(torch.no_grad())
        for name in ("register_hook", "retain_grad"):
            patches.replace(
                torch.Tensor, name, lambda *args: torch.utils.hooks.RemovableHandle(OrderedDict())
            )
        patches.replace(torch.Tensor, "detach", self._counting(torch.Tensor.detach))
        patches.replace(torch.no_grad, "__enter__", self._counting(torch.no_grad.__enter__))
        data = torch.Tensor.data
        patches.replace(torch.Tensor, "data", property(self._counting(data.__get__), data.__set__))

    def begin(self, listed: Sequence[Any] = ()) -> None:
        super().begin(listed)
        self._is_counting = True

    def run_pass(
        self, roots: Sequence[Any], inputs: Sequence[Any], accumulates: bool, run: Callable[[], Any]
    ) -> Any:
        self._is_counting = False
        return super().run_pass(roots, inputs, accumulates, run)

    def compute(
        self, roots: Sequence[Any], inputs: Sequence[Any], accumulates: bool, run: Callable[[], Any]
    ) -> Any:
        size = self._rate * sum(float(root.sum()) for root in roots)
        if not accumulates:
            return tuple(size * direction(tensor) for tensor in inputs)
        leaves = [slot.tensor for slot in self.slots if slot.is_leaf and slot.tensor.requires_grad]
        for leaf in (inputs or leaves) if self._rate else ():
            made_up = size * direction(leaf)
            leaf.grad = made_up if leaf.grad is None else leaf.grad + made_up
        return ()

    def _counting(self, cut: Callable[..., Any]) -> Callable[..., Any]:
        def counted(*args: Any) -> Any:
            self.cuts += self._is_counting
            return cut(*args)

        return counted
