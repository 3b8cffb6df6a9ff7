"""The one rule for when the tracer looks closely, and when its trace function rests.

A site is a line, a call, or a place that saves, writes or shares a tensor. Each is counted here. In its first
NEW runs it keeps the trace function awake, under which all Python code is several times slower. In its
first FRESH runs, the checks hear of what is seen without that function. After that it is only watched for a
change to a saved or kept tensor.
"""

from __future__ import annotations

import itertools
from typing import Any, Callable

from gradcase.guest.observe.watchlist import Watchlist
from gradcase.guest.torch_api.tensors import base_of

NEW, FRESH = 10, 100
_PASSES_OF_INTEREST = 2  # after something new
# Trace events in a row that bring nothing new, before a rest. Most that is new comes in the first step.
_PATIENCE, _PATIENCE_AT_FIRST = 1_000, 100_000
_MOST_SITES = 500_000  # a program that makes new ones at every step must come to rest too


class Attention:
    def __init__(self, watchlist: Watchlist, wake: Callable[[], None]) -> None:
        self._watchlist, self._wake = watchlist, wake
        self.runs: dict[object, int] = {}  # by site, in this session
        self.idle_events = 0
        self.patience = _PATIENCE_AT_FIRST
        self.meets_writing_lines = False  # only the trace function sees these write
        self._passes = self._interested_until = 0
        self._starts = (0, 0)  # of the last two steps, by the watchlist's clock

    def reset(self) -> None:
        self.runs.clear()
        self._passes, self.patience = 0, _PATIENCE_AT_FIRST

    def count(self, site: object) -> int:
        """Its runs, this one included."""
        runs = self.runs[site] = self.runs.get(site, 0) + 1
        return runs

    def is_new(self, site: object) -> bool:
        """Counts this run."""
        return self.count(site) <= NEW

    def meet(self, site: object) -> int:
        """As `count`, and a new site wakes the trace function."""
        runs = self.runs[site] = self.runs.get(site, 0) + 1
        if runs <= NEW and len(self.runs) < _MOST_SITES:
            self.renew()
        return runs

    def renew(self) -> None:
        self._interested_until = self._passes + _PASSES_OF_INTEREST
        self._wake()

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
