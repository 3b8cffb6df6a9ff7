"""Whether a repro showed its bug, on a version of its library that the case need not have foreseen."""

from __future__ import annotations

import re
from typing import Sequence

from msgspec.structs import replace

from gradcase.base.text import one_line, shortened
from gradcase.base.torch_errors import ANY_WRITE, first_sentence
from gradcase.cases.schema import Case, Side
from gradcase.launch.observations import Observation, Task, make_task
from gradcase.results.library_runs import Probe
from gradcase.results.verdicts import judge_side

_WHY_KEPT = 200


def probing_tasks(case: Case, device: str, path: str) -> list[Task]:
    """The repro, and as a control the fix, where that is a change to the caller and nothing is raised.

    A library that has changed what it computes would otherwise pass for one with the bug.
    """
    level = case.meta.full
    has_control = level.silent and case.function("full", "reference") and not level.fix_is_a_release
    sides: tuple[Side, ...] = ("repro", "fix") if has_control else ("repro",)
    # A case with a library lists what its own version of that library needs.
    needs = () if level.requirements("repro") else level.needs
    tasks = (make_task(case, "full", side, device, path=path) for side in sides)
    return [replace(task, needs=needs, explain=False, verdict_only=True) for task in tasks]


def judge_probe(case: Case, observations: Sequence[Observation]) -> Probe:
    """`observations` are those of `probing_tasks`."""
    repro = observations[0]
    seen: dict[Side, Observation] = {"repro": repro, "fix": observations[-1]}
    verdict, detail = judge_side(case, "full", "repro", seen)
    if verdict == "ok":
        return Probe("ok")
    if verdict == "bug" and len(observations) > 1 and not repro.failure:
        control, detail = judge_side(case, "full", "fix", seen)
        return Probe("bug") if control == "ok" else _probe_unknown(f"the fix fails too: {detail.why}")
    if verdict == "bug":
        return Probe("bug")
    # A write that is refused during the set-up is most often the case's own.
    if repro.failure and repro.failure.phase != "setup" and re.search(ANY_WRITE, repro.failure.message):
        return Probe("bug", _short(f"with another error: {first_sentence(repro.failure.message)}"))
    if verdict == "n/a" and not repro.excused:
        return Probe("absent", detail.why)
    return _probe_unknown(detail.why or verdict)


def _probe_unknown(why: str) -> Probe:
    return Probe("unknown", _short(why))


def _short(why: str) -> str:
    return shortened(one_line(why), _WHY_KEPT)
