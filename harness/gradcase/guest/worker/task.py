"""One side of one level, in its own process. It reports what happened; the host gives the verdict."""

from __future__ import annotations

import contextlib
import functools
import importlib
import os
import resource
import sys
import types
import unittest
from typing import Any, Callable

from gradcase.guest.failures import Describer
from gradcase.guest.worker import isolation, provenance
from gradcase.guest.worker.lines import find_lines
from gradcase.guest.worker.scenario import Scenario

MEMORY_LIMIT = 4 << 30


def run(task: dict[str, Any], channel: int) -> None:
    os.set_inheritable(channel, False)
    import torch  # noqa: F401  (before the limit, as in a forked task)

    if task["device"] == "cpu":  # CUDA maps far more than it uses
        _limit_memory()
    sys.argv = [task["path"]]
    module = types.ModuleType("gradcase_case")
    owner = os.getpid()
    try:
        report = _unmet_need(task) or {"ended": "finished", **_observe(task, module)}
        is_settled = task["verdict_only"] and "failure" in report
        if report["ended"] == "finished" and hasattr(module, task["function"]) and not is_settled:
            report.update(_prove(task, module, failed="failure" in report))
            report["peaks"] = {} if task["verdict_only"] else _measure(task, module)
    except unittest.SkipTest as skip:
        report = {"ended": "n/a", "reason": str(skip), "excused": True}
    except SystemExit as stop:
        report = {"ended": "crash", "reason": f"the case called sys.exit({stop.code!r})"}
    if os.getpid() != owner:  # a child that the case forked has come back here
        return
    sys.stdout.flush()
    isolation.send(channel, {**report, "versions": provenance.versions(task["distributions"])})
    # Last, and apart: tracing switches torch's own check off, so no verdict may come from it.
    if task["explain"] and report["ended"] == "finished" and ("failure" in report or task["silent"]):
        isolation.send(channel, {"tracer_failure": "the process ended while the case was traced"})
        build = getattr(module, task["function"], None)
        found = build and find_lines(
            lambda: Scenario(build, task["device"], task["seed"]).step(),
            report.get("failure"),
            _describer(task),
        )
        isolation.send(channel, {"tracer_failure": None, **(found or {})})


def _limit_memory() -> None:
    with contextlib.suppress(OSError, ValueError), open("/proc/self/statm") as statm:
        in_use = int(statm.read().split()[5]) * resource.getpagesize()
        hard = resource.getrlimit(resource.RLIMIT_DATA)[1]
        resource.setrlimit(resource.RLIMIT_DATA, (in_use + MEMORY_LIMIT, hard))


def _unmet_need(task: dict[str, Any]) -> dict[str, Any] | None:
    for name in task["needs"]:
        parts = name.split(".")
        found = None
        for depth, part in enumerate(parts, 1):
            try:
                found = getattr(found, part, None) or importlib.import_module(".".join(parts[:depth]))
            except ImportError:
                return {"ended": "n/a", "reason": f"{name} does not exist here"}
    return None


def _observe(task: dict[str, Any], module: types.ModuleType) -> dict[str, Any]:
    stage = "setup"
    try:
        _load(module, task["source"], task["path"])
        scenario = Scenario(getattr(module, task["function"]), task["device"], task["seed"])
        stage = "forward"
        scenario.step()
        stage = "check"
        return _check(scenario)
    except (unittest.SkipTest, SystemExit):
        raise
    except BaseException as error:
        return {"failure": _describer(task).failure(error, stage)}


def _load(module: types.ModuleType, source: str, path: str) -> None:
    module.__file__ = path
    sys.modules[module.__name__] = module
    exec(compile(source, path, "exec", dont_inherit=True), module.__dict__)


def _check(scenario: Scenario) -> dict[str, Any]:
    try:
        answer = scenario.check() if scenario.check else None
        if answer is None or answer:
            return {}
        return {"failed_check": "the case's check returned a false value"}
    except AssertionError as error:
        return {"failed_check": f"the case's check failed: {str(error)[:300] or 'an assertion is false'}"}


def _prove(task: dict[str, Any], module: types.ModuleType, failed: bool) -> dict[str, Any]:
    from gradcase.guest.worker.proof import gather_evidence  # imports torch

    def builder(home: types.ModuleType, name: str) -> Callable[[], Scenario]:
        return lambda: Scenario(getattr(home, name), task["device"], task["seed"])

    try:
        home = module
        if task["reference"] and task["reference_source"]:
            home = types.ModuleType(f"{module.__name__}_original")
            _load(home, task["reference_source"], "<the case>")
        reference = builder(home, task["reference"]) if task["reference"] else None
        build = builder(module, task["function"])
        return {"evidence": gather_evidence(task, build, reference, failed, _describer(task))}
    except Exception as error:
        return {"proof_failure": _describer(task).failure(error, "proof")}


def _measure(task: dict[str, Any], module: types.ModuleType) -> dict[str, int]:
    from gradcase.guest.record.peaks import peaks  # imports torch

    # Both are built first: torch's profiler remembers the addresses that it has seen, and would count
    # the release of a later tensor that happens to get one of them.
    try:
        build = functools.partial(Scenario, getattr(module, task["function"]), task["device"], task["seed"])
        first, second = build(), build() if task["fails_in_forward"] else None
    except BaseException:  # the bug is in the set-up
        return {}
    found = peaks(first.step, task["device"])
    if second and "forward" in (without := peaks(second.step, task["device"], autograd=False)):
        found["forward without autograd"] = without["forward"]
    return found


def _describer(task: dict[str, Any]) -> Describer:
    return Describer(task["path"], f"cases/{os.path.basename(task['path'])}")
