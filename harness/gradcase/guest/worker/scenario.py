"""What a case's function returns, built and stepped under a fixed seed."""

from __future__ import annotations

import itertools
import random
import sys
from typing import Any, Callable, Iterable, Sequence

Builder = Callable[[str], Any]


class CaseShapeError(Exception):
    """The case does not return what the format asks for."""


class Scenario:
    def __init__(self, build: Builder, device: str, seed: int) -> None:
        _reseed(seed)
        parts = build(device)
        if not isinstance(parts, dict) or not callable(parts.get("step")):
            raise CaseShapeError(f'{build.__name__} must return {{"step": step}}')
        if set(parts) - {"leaves", "step", "check"}:
            raise CaseShapeError(
                f'{build.__name__} may return "leaves", "step" and "check", not {list(parts)}'
            )
        self.leaves: Sequence[Any] = list(parts.get("leaves", ()))
        self.check = parts.get("check")
        self._step = parts["step"]
        self._seeds = itertools.count(seed + 1, 1000)  # apart from those of other repeats
        self._device = device
        self._require_on_device(self.leaves)

    def variables(self) -> Iterable[tuple[str, Any]]:
        from gradcase.guest.record.search import captured  # imports torch

        return captured(self._step)

    def step(self) -> list[Any]:
        """The step's result, as a flat list of tensors."""
        _reseed(next(self._seeds))
        return _flatten(self._step(), self._require_on_device)

    def _require_on_device(self, tensors: Sequence[Any]) -> None:
        for tensor in tensors:
            if tensor.device.type != self._device:
                raise CaseShapeError(
                    f"a tensor is on {tensor.device.type}, and the case was given {self._device}"
                )


def _flatten(result: Any, inspect: Callable[[list[Any]], None]) -> list[Any]:
    import torch

    if isinstance(result, dict):
        result = list(result.values())
    if isinstance(result, (list, tuple)):
        return [tensor for part in result for tensor in _flatten(part, inspect)]
    if isinstance(result, torch.Tensor):
        inspect([result])
        return [result.detach()]
    if result is None:
        raise CaseShapeError("step must return its loss, or the values to compare with the reference")
    return [torch.as_tensor(result)]


def _reseed(seed: int) -> None:
    import torch

    random.seed(seed)
    torch.manual_seed(seed)
    if "numpy" in sys.modules:
        sys.modules["numpy"].random.seed(seed)
