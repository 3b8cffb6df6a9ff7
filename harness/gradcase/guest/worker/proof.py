"""The proof that a run's numbers are right. Every evaluation builds the case anew, in float64."""

from __future__ import annotations

import contextlib
import math
from typing import Any, Iterator

from gradcase.guest.worker.scenario import Builder, CaseShapeError, Scenario

# No one step suits every model: a large one crosses ReLU's kinks, a small one drowns in rounding.
STEPS = (1e-6, 1e-7, 1e-8)
GRADIENT_TOLERANCE = 1e-3
ROUNDING = 1e-15


class Prover:
    def __init__(self, build: Builder, device: str, seed: int) -> None:
        self._build = build
        self._device = device
        self._seed = seed

    def loss_without_autograd(self, leaf: int | None = None, shift: Any = None) -> float:
        """The faulty line runs without complaint here, so this is the loss that a fix must keep."""
        with _float64(), one_dropout_kernel(self._device):
            scenario = Scenario(self._build, self._device, self._seed)
            if leaf is not None:
                scenario.leaves[leaf].data.add_(shift.to(self._device))
            with _autograd_off():
                return _only_loss(scenario.step())

    def by_finite_differences(self) -> tuple[float, dict[str, str]]:
        """The loss, and what is wrong."""
        import torch

        values, gradients = self._evaluate(self._build)
        loss = _only_loss(values)
        if not math.isfinite(loss):
            return loss, {"values": "the loss is not finite"}
        if not gradients:
            raise CaseShapeError('a case without "leaves" needs a reference')
        directions = torch.Generator().manual_seed(self._seed)
        for leaf, gradient in enumerate(gradients):
            direction = torch.randn(gradient.shape, generator=directions, dtype=torch.float64)
            slope = float((gradient * direction).sum())
            if not any(self._agrees(slope, leaf, direction, step, loss) for step in STEPS):
                return loss, {
                    "gradients": f"the gradient of leaves[{leaf}] disagrees with a finite difference"
                }
        if not any(gradient.any() for gradient in map(torch.Tensor.bool, gradients)):
            return loss, {"gradients": "no leaf has a gradient, so nothing is proven"}
        return loss, {}

    def by_reference(self, reference: Builder) -> dict[str, str]:
        values, gradients = self._evaluate(self._build)
        right_values, right_gradients = self._evaluate(reference)
        if not right_values:
            raise CaseShapeError("the reference's step returns nothing to compare")
        if not _all_close(values, right_values):
            return {"values": "the values differ from the reference's"}
        if not _all_close(gradients, right_gradients):
            return {"gradients": "the gradients differ from the reference's"}
        return {}

    def _evaluate(self, build: Builder) -> tuple[list[Any], list[Any]]:
        import torch

        with _float64(), one_dropout_kernel(self._device):
            scenario = Scenario(build, self._device, self._seed)
            values = scenario.step()
        gradients = [torch.zeros_like(leaf) if leaf.grad is None else leaf.grad for leaf in scenario.leaves]
        return values, [(g.to_dense() if g.is_sparse else g).detach().cpu() for g in gradients]

    def _agrees(self, slope: float, leaf: int, direction: Any, step: float, loss: float) -> bool:
        above, below = (self.loss_without_autograd(leaf, sign * step * direction) for sign in (1, -1))
        noise = ROUNDING * abs(loss) / STEPS[0]
        return math.isclose((above - below) / (2 * step), slope, rel_tol=GRADIENT_TOLERANCE, abs_tol=noise)


def _only_loss(values: list[Any]) -> float:
    if len(values) != 1 or values[0].numel() != 1:
        raise CaseShapeError("step must return one loss, unless the case has a reference")
    return float(values[0])


def _all_close(found: list[Any], right: list[Any]) -> bool:
    import torch

    def close(one: Any, other: Any) -> bool:
        if one.shape != other.shape or not one.numel():
            return bool(one.shape == other.shape)
        # Some libraries compute in float32 whatever they are given.
        tolerance = 1e-4 if torch.float32 in (one.dtype, other.dtype) else 1e-7
        one, other = one.double(), other.double()
        scale = float(other.masked_fill(~torch.isfinite(other), 0).abs().max())
        return bool(torch.allclose(one, other, rtol=tolerance, atol=tolerance * scale / 100 + 1e-14))

    return len(found) == len(right) and all(map(close, found, right))


@contextlib.contextmanager
def _float64() -> Iterator[None]:
    import torch

    torch.set_default_dtype(torch.float64)
    try:
        yield
    finally:
        torch.set_default_dtype(torch.float32)


@contextlib.contextmanager
def one_dropout_kernel(device: str) -> Iterator[None]:
    """On CUDA, one seed gives dropout another mask out of place than in place, so no such fix would agree."""
    from torch.nn import functional

    dropout = functional.dropout

    def on_a_copy(input: Any, p: float = 0.5, training: bool = True, inplace: bool = False) -> Any:
        if inplace or not training or not p:
            return dropout(input, p, training, inplace)
        return dropout(input.clone(), p, training, True)

    if device == "cuda":
        functional.dropout = on_a_copy
    try:
        yield
    finally:
        functional.dropout = dropout


@contextlib.contextmanager
def _autograd_off() -> Iterator[None]:
    import torch

    backward = torch.autograd.backward
    torch.autograd.backward = lambda *args, **options: None
    try:
        with torch.no_grad():
            yield
    finally:
        torch.autograd.backward = backward
