"""The tests of a pytest run that end differently on some release."""

from __future__ import annotations

import re
from typing import Callable, Collection, Sequence

from gradcase.base.places import Place
from gradcase.jobs.trying import bisection
from gradcase.jobs.trying.answer import ChangedTest, Run
from gradcase.jobs.trying.runner import Runner
from gradcase.launch.try_runs import Manner

_IN_PLACE = re.compile(r"in-?place|single memory location|can't be cast|mutate|[Ii]nference tensor")


def bisect_tests(
    chosen: Sequence[str],
    installed: Collection[str],
    run: Callable[[str], Run],
    runs: Callable[[], list[Run]],
) -> None:
    """Each test may change at another release. The runs are shared, and one may show a further test."""
    done: set[str] = set()
    if any(each.tests for each in runs()):
        run(chosen[0]), run(chosen[-1])
    while names := [
        test.name for test in _changed(chosen, runs()) if test.boundary and test.name not in done
    ]:
        done.add(name := names[0])
        at_hand = {*installed, *(each.torch for each in runs())}
        bisection.bisect(chosen, at_hand, lambda torch: run(torch).of_test(name))


def changed_tests(chosen: Sequence[str], runs: Sequence[Run], runner: Runner) -> list[ChangedTest]:
    """Those that fail by a write in place run again under `explain`'s tracer, on their first bad release."""
    tests = _changed(chosen, runs)
    wanted: dict[str, list[str]] = {}
    for name, _, boundary, _ in tests:
        if boundary and boundary.bad.error and _IN_PLACE.search(boundary.bad.error.message):
            wanted.setdefault(boundary.bad.torch, []).append(name)
    writes: dict[str, Place] = {}
    for torch, names in wanted.items():
        _, ending = runner.again(torch, Manner(explained=names), "to find the lines that write in place")
        writes.update({name: Place(**place) for name, place in ending.values("write")[::-1]})
    return [test._replace(write=writes.get(test.name)) for test in tests]


def _changed(chosen: Sequence[str], runs: Sequence[Run]) -> list[ChangedTest]:
    """A file is listed only if none of its tests is known."""
    ran = [run for run in runs if run.tests]
    names = dict.fromkeys(name for run in ran for name in run.tests)
    files = {name.partition("::")[0] for name in names if "::" in name}
    tests = []
    for name in names:
        own = [run.of_test(name) for run in ran]
        if name not in files and len({each.outcome for each in own}) > 1:
            tests.append(ChangedTest(name, own, bisection.find_boundary(chosen, {r.torch: r for r in own})))
    return tests
