"""`audit --run`: each case's repro, on the libraries that an interpreter really has."""

from __future__ import annotations

import contextlib
import os
from concurrent.futures import ThreadPoolExecutor
from typing import Sequence

from gradcase.base.progress import Progress
from gradcase.environments.own import for_cases
from gradcase.jobs.auditing.answers import Answer
from gradcase.launch.worker import Worker
from gradcase.results.probes import judge_probe, probing_tasks
from gradcase.results.ranges import STATUS, Reading
from gradcase.results.recorded_ranges import RecordedRanges

_MOST_AT_ONCE = 4  # each may take gigabytes


def by_running(
    recorded: Sequence[Answer], python: str, ranges: RecordedRanges, progress: Progress
) -> list[Answer]:
    """Raises SetupError if torch cannot be imported."""
    cases = {each.case.name: each.case for each in recorded if each.case.meta.code == "real"}
    if not cases:
        return list(recorded)
    with contextlib.ExitStack() as stack:
        worker = stack.enter_context(contextlib.closing(Worker(for_cases(python), "cpu")))
        advance = stack.enter_context(progress.bar("Running cases", len(cases)))
        pool = ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_AT_ONCE))
        stack.callback(pool.shutdown, wait=False, cancel_futures=True)

        def run(name: str) -> Reading:
            case = cases[name]
            probe = judge_probe(case, worker.run(probing_tasks(case, "cpu", str(case.path))))
            advance(1)
            is_known = probe.state in ("bug", "ok")
            why = probe.why if is_known else f"the case could not run: {probe.why}"
            return Reading(STATUS[probe.state] if is_known else "unknown", is_known, why)

        readings = dict(zip(cases, pool.map(run, cases)))
    return [_with(each, readings.get(each.case.name), ranges) for each in recorded]


def _with(recorded: Answer, reading: Reading | None, ranges: RecordedRanges) -> Answer:
    if not reading or (reading.status == "unknown" and _lacks_the_code(recorded, ranges)):
        return recorded
    if reading.status == recorded.reading.status == "not-affected" and recorded.only_on_torch:
        return recorded._replace(reading=reading._replace(why=recorded.reading.why))
    return recorded._replace(reading=reading, only_on_torch=None)


def _lacks_the_code(recorded: Answer, ranges: RecordedRanges) -> bool:
    """A release from before the code was written cannot run the case, and has no bug."""
    found, version = ranges.of(recorded.case, recorded.package.name), recorded.package.version
    if not found or not version or recorded.package.fork:
        return False
    return any(each.state == "absent" and version <= each.last for each in found.stretches())
