"""The same random numbers in every run, and in one of them another clock."""

from __future__ import annotations

import functools
import itertools
import random
import time
from typing import Any, Callable

from gradcase.guest.after_import import after_import
from gradcase.guest.torch_api import python


def seed_everything() -> None:
    """A script that seeds itself overrides this."""
    random.seed(0)
    after_import("torch", lambda torch: torch.manual_seed(0))
    after_import("numpy.random", _seed_numpy)


def _seed_numpy(generators: Any) -> None:
    generators.seed(0)
    make, seeds = getattr(generators, "default_rng", None), itertools.count()
    if make:
        generators.default_rng = lambda seed=None: make(next(seeds) if seed is None else seed)


def skew_clocks(folders: tuple[str, ...]) -> None:
    """For code in these folders. Two runs then disagree on each printed duration, so none is compared."""
    skew = itertools.count(1)

    def skewed(clock: Callable[[], float]) -> float:
        is_theirs = python.absolute(python.frame(1).f_code.co_filename).startswith(folders)
        return clock() + (1.37 * next(skew) if is_theirs else 0)

    for name in ("time", "perf_counter", "monotonic", "process_time"):
        setattr(time, name, functools.partial(skewed, getattr(time, name)))
