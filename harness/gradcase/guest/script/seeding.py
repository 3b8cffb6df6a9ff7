"""The same random numbers in every run, and in a repeated one another clock and other unused memory."""

from __future__ import annotations

import ctypes
import functools
import os
import random
import sys
import time
from typing import Any, Callable

from gradcase.guest.after_import import after_import
from gradcase.guest.torch_api import python

_M_PERTURB = -6
_STANDARD_LIBRARY = os.path.join(os.path.dirname(os.__file__), "")


def seed_everything(*, may_reach_servers: bool) -> None:
    """A script that seeds itself overrides this. A generator that asks for a fresh seed gets the next one."""
    seeds = random.Random(f"rank {os.environ.get('RANK', 0)}")
    random.seed(0)
    _seed_python(seeds)
    after_import("torch", functools.partial(_seed_torch, seeds))
    after_import("numpy.random", functools.partial(_seed_numpy, seeds))
    if not may_reach_servers:  # or the bytes could become a real key
        _seed_system(seeds)


def _seed_python(seeds: random.Random) -> None:
    seed: Any = random.Random.seed

    @functools.wraps(seed)
    def seed_alike(generator: random.Random, a: Any = None, version: int = 2) -> None:
        seed(generator, seeds.getrandbits(64) if a is None and not _is_called_by_python() else a, version)

    random.Random.seed = seed_alike  # type: ignore[method-assign,assignment]
    random.seed = random.seed.__self__.seed  # type: ignore[attr-defined]


def _seed_torch(seeds: random.Random, torch: Any) -> None:
    torch.manual_seed(0)
    torch.seed = torch.random.seed = lambda: torch.manual_seed(seeds.getrandbits(63)).initial_seed()


def _seed_numpy(seeds: random.Random, generators: Any) -> None:
    """Each of its generators takes a fresh seed from this one function."""
    generators.seed(0)
    for home in (getattr(generators, name, None) for name in ("bit_generator", "_bit_generator")):
        if hasattr(home, "randbits"):
            home.randbits = seeds.getrandbits  # type: ignore[union-attr]


def _seed_system(seeds: random.Random) -> None:
    draw = os.urandom

    def urandom(size: int, /) -> bytes:
        if size <= 0 or _is_called_by_python():
            return draw(size)
        return seeds.getrandbits(8 * size).to_bytes(size, "little")

    os.urandom = vars(random)["_urandom"] = urandom  # the second is SystemRandom's


def _is_called_by_python() -> bool:
    """Its own modules draw the names of files and processes, which must not clash."""
    frame: Any = python.frame(2)
    while frame.f_back and frame.f_globals.get("__name__") == "random":
        frame = frame.f_back
    file = frame.f_code.co_filename
    return file.startswith((_STANDARD_LIBRARY, "<frozen")) and "-packages" not in file


def spoil_unused_memory() -> None:
    """What `torch.empty` gives then differs from that of the first run. Only glibc can do this."""
    if sys.platform == "linux" and (set_option := getattr(ctypes.CDLL(None), "mallopt", None)):
        set_option(_M_PERTURB, 165)


def skew_clocks(folders: tuple[str, ...]) -> None:
    """For code in these folders. Two runs then disagree on each printed duration, so none is compared."""
    calls = [0]

    def skewed(clock: Callable[[], float]) -> float:
        if not python.absolute(python.frame(1).f_code.co_filename).startswith(folders):
            return clock()
        calls[0] += 1
        return clock() + 1.37 * calls[0]

    for name in ("time", "perf_counter", "monotonic", "process_time"):
        setattr(time, name, functools.partial(skewed, getattr(time, name)))
