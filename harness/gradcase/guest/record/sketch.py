"""Folding a tensor of any size into a few numbers, alike on every release and device."""

from __future__ import annotations

import random
from typing import Any

import torch

from gradcase.wire.record import BINS, Sketch

_HUGE = 9.1e7  # below the usual masks, and no round number that a program would hover at
_source = random.Random(0)  # torch's generators differ between releases, and belong to the program
_drawn = [1.0]
_weights = torch.empty(0)


def sketch(tensor: Any) -> Sketch | None:
    """None if its elements cannot be read, as those of a lazy, nested or distributed tensor cannot."""
    try:
        values = _readable(tensor)
        is_coarse = values.is_floating_point() and values.dtype != torch.float64
        values = values.reshape(-1).double()
        norm = float(values.norm())
        extremes = []
        if not norm < _HUGE:
            is_usual = values.abs() < _HUGE
            coded = values.sign() * values.abs().log().clamp(max=1000)
            extremes = _fold(coded.masked_fill(values != values, 2000).masked_fill(is_usual, 0))
            values = values.masked_fill(~is_usual, 0)
            norm = float(values.norm())
        return Sketch(list(tensor.shape), is_coarse, norm, _fold(values), extremes if any(extremes) else [])
    except (RuntimeError, TypeError, ValueError, NotImplementedError):
        return None


def direction(tensor: Any) -> Any:
    """A fixed direction, along which `slope` reads a gradient off its sketch."""
    rows = -(-tensor.numel() // BINS)
    whole = _row_weights(rows)[:, None] * _row_weights(BINS)
    return whole.reshape(-1)[: tensor.numel()].reshape(tensor.shape).to(tensor.device, tensor.dtype)


def slope(gradient: Sketch | None) -> float:
    weights = _row_weights(BINS).tolist()
    return float(sum(value * weight for value, weight in zip(gradient.bins, weights))) if gradient else 0.0


def _readable(tensor: Any) -> Any:
    values = tensor.detach()
    values = values.cpu() if values.device.type == "mps" else values  # which has no float64
    values = values.dequantize() if values.is_quantized else values
    values = values if values.layout == torch.strided else values.to_dense()
    return torch.stack([values.real, values.imag]) if values.is_complex() else values


def _fold(values: Any) -> list[float]:
    """Lays the values out in rows, and adds the rows up with fixed random weights."""
    rows, rest = divmod(values.numel(), BINS)
    if not rows:
        return list(values.tolist())
    weights = _row_weights(rows + 1).to(values.device)
    bins = weights[:rows] @ values[: rows * BINS].view(rows, BINS)
    bins[:rest] += weights[rows] * values[rows * BINS :]
    return list(bins.tolist())


def _row_weights(count: int) -> Any:
    """None is near zero, so every element counts."""
    global _weights
    if len(_weights) < count:
        draws = (_source.uniform(-1, 1) for _ in range(count - len(_drawn)))
        _drawn.extend(draw + (0.46 if draw > 0 else -0.46) for draw in list(draws))
        _weights = torch.tensor(_drawn, dtype=torch.float64, device="cpu")
    return _weights[:count]
