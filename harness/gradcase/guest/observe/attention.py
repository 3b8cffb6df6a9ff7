"""Decides when the trace function may rest. While it is set, all Python code is several times slower.

At rest the tracer still sees every save, and every write through a Tensor method. Anything new among
those wakes the trace function before the program goes on.
"""

from __future__ import annotations

import itertools
from typing import Any, Callable

from gradcase.guest.observe.watchlist import Watchlist
from gradcase.guest.torch_api.tensors import base_of

_PASSES_OF_INTEREST = 2  # after something new
# Trace events in a row that bring nothing new, before a rest. Most that is new comes in the first step.
_PATIENCE, _PATIENCE_AT_FIRST = 1_000, 100_000


class Attention:
    def __init__(self, watchlist: Watchlist) -> None:
        self._watchlist = watchlist
        self.idle_events = 0
        self.patience = _PATIENCE_AT_FIRST
        self.meets_writing_lines = False  # only the trace function sees these write
        self._passes = self._interested_until = 0
        self._starts = (0, 0)  # of the last two steps, by the watchlist's clock

    def reset(self) -> None:
        self._passes, self.patience = 0, _PATIENCE_AT_FIRST
        self.renew()

    def renew(self) -> None:
        self.idle_events = 0
        self._interested_until = self._passes + _PASSES_OF_INTEREST

    def is_interested(self) -> bool:
        return self._passes < self._interested_until

    def count_pass(self) -> bool:
        """Whether to trace what follows this backward pass."""
        watchlist, (previous_start, start) = self._watchlist, self._starts
        self._passes, self._starts = self._passes + 1, (start, watchlist.now())
        # A graph that is left over must not keep the trace function awake for ever.
        for each in list(watchlist.doubted):
            if each.since < previous_start:
                watchlist.doubted.pop(each, None)
        self.patience = _PATIENCE
        is_spot_check = self._passes >= 32 and self._passes & (self._passes - 1) == 0
        if is_spot_check or self.is_interested() or not watchlist.alive:
            return is_spot_check or self.is_interested()
        # An optimizer's step comes next, and its foreach and fused kernels are no Tensor methods.
        recent = itertools.takewhile(lambda each: each.since > previous_start, list(watchlist.alive)[::-1])
        still_saved = (base_of(each.tensor) for each in recent if each.tensor is not None)
        return any(tensor.requires_grad and tensor.is_leaf for tensor in still_saved)

    def may_rest(self) -> bool:
        watchlist = self._watchlist
        if watchlist.alive and (self.meets_writing_lines or watchlist.doubted):
            return False
        return self._passes > 0 or all(each.on_hidden_write for each in list(watchlist.shared))


class WakeOnReturn:
    """Stands in a frame as its trace function, and is freed with it. Nothing else tells that it has ended."""

    def __init__(self, wake: Callable[[], None]) -> None:
        self._wake = wake

    def __call__(self, *event: Any) -> None:
        pass

    def __del__(self) -> None:
        self._wake()
