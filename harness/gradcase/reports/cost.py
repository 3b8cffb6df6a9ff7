"""What a fix costs, in sentences."""

from __future__ import annotations

import statistics
from typing import Iterator

from gradcase.cases.schema import Case, LevelName
from gradcase.reports.wording import DEVICE_NAMES
from gradcase.results.matrix import Matrix
from gradcase.results.timings import Timing
from gradcase.results.verdicts import Memory

_OVER = {
    "step": "over one step",
    "forward": "over the forward pass, since the faulty code cannot finish its backward pass",
    "forward without autograd": "over the forward pass with autograd off, as torch refuses the write",
}


def of_level(matrix: Matrix, case: Case, level: LevelName) -> Iterator[str]:
    """The memory on the newest release that shows the bug and, for the full level, any recorded times."""
    for entry in matrix.bug_entries(case, level)[-1:]:
        if memory := entry.cell.details["fix"].memory:
            yield f"On torch {entry.cell.torch}: {of_memory(memory)}"
    yield from (of_timing(each) for each in matrix.timings if each.case == case.name and level == "full")


def of_memory(memory: Memory) -> str:
    over, extra = _OVER.get(memory.over, memory.over), memory.fix - memory.repro
    if not extra:
        return f"The fix peaks at the same {memory.fix:,} bytes of tensor memory as the faulty code, {over}."
    share = f" ({extra / memory.repro:+.1%})" if memory.repro else ""
    against = f"against the faulty code's {memory.repro:,}{share}"
    return f"The fix peaks at {memory.fix:,} bytes of tensor memory {against}, {over}."


def of_timing(timing: Timing) -> str:
    faulty, *others = timing.variants

    def against_faulty(seconds: list[float]) -> str:
        ratios = [one / other for one, other in zip(seconds, faulty.seconds)]
        return f"{statistics.median(ratios):.2f} times as long ({min(ratios):.2f} to {max(ratios):.2f})"

    compared = ", and ".join(f"{each.name} takes {against_faulty(each.seconds)}" for each in others)
    return (
        f"For {timing.workload}, {faulty.name} takes {statistics.median(faulty.seconds):.3g} s on the "
        f"{DEVICE_NAMES[timing.device]} with torch {timing.torch}; {compared}."
    )
