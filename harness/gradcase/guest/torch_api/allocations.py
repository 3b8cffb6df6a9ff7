"""Each allocation and release of tensor memory, from the profiler that every release still has."""

from __future__ import annotations

import importlib.util
from typing import NamedTuple

import torch

# torch 1.9 put another profiler in its place, and 1.10 moved this one.
_STOP = getattr(torch.autograd, "_disable_profiler_legacy", None) or torch.autograd._disable_profiler
_HOME = "profiler_legacy" if importlib.util.find_spec("torch.autograd.profiler_legacy") else "profiler"
BACKWARD_MARK = "gradcase: backward"


class Allocation(NamedTuple):
    size: int
    """Negative for a release."""
    in_backward: bool
    """It came after the first `record_function(BACKWARD_MARK)`."""


def start() -> None:
    importlib.import_module(f"torch.autograd.{_HOME}").profile(profile_memory=True).__enter__()


def stop(device: str | None = None) -> tuple[list[Allocation], bool]:
    """Those on `device`, or on all, and whether the mark came."""
    threads = _STOP()
    events = [event for thread in threads for event in thread]
    origin = events[0]
    if len(threads) > 1:
        events.sort(key=origin.cpu_elapsed_us)
    found, in_backward = [], False
    for event in events:
        if event.kind() == "memory_alloc":
            size = event.cuda_memory_usage() * (device != "cpu") + event.cpu_memory_usage() * (
                device != "cuda"
            )
            found.append(Allocation(size, in_backward))
        else:
            in_backward |= event.name() == BACKWARD_MARK
    return found, in_backward
