"""A group: tasks that share libraries, which are imported once. Each task then gets a process of its own."""

from __future__ import annotations

import functools
import gc
import importlib
import json
import os
import sys
from typing import Any

from gradcase.base.package import GUEST
from gradcase.guest.worker import isolation, task

_BOOT = str(GUEST / "boot.py")


def run(group: dict[str, Any], channel: int) -> None:
    """Sends one report for each task, in order."""
    tasks = group["tasks"]
    reports: list[dict[str, Any]] = []
    if group["imports"] and sum(entry["fork"] for entry in tasks) > 1:
        timeout = 2 * sum(entry["timeout"] for entry in tasks)
        reports = isolation.isolate(functools.partial(_import_then_run, group), timeout).messages
    for report in reports:
        isolation.send(channel, report)
    # If the shared import failed, each task meets that failure, or avoids it, by itself.
    for entry in tasks[len(reports) :]:
        isolation.send(channel, _run_task(entry, group["libraries"]))


def _add_libraries(search_path: str | None) -> None:
    """Only ever in a child, since the watcher goes on to other groups."""
    for folder in reversed(search_path.split(os.pathsep) if search_path else ()):
        sys.path.insert(0, folder)
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, (folder, os.environ.get("PYTHONPATH"))))
        if "pkg_resources" in sys.modules:  # it reads sys.path once, when it is imported
            sys.modules["pkg_resources"].working_set.add_entry(folder)


def _import_then_run(group: dict[str, Any], channel: int) -> None:
    _add_libraries(group["libraries"])
    for module in group["imports"]:
        if not group["libraries"] or _is_in(group["libraries"], module):
            importlib.import_module(module)
    gc.freeze()
    for entry in group["tasks"]:
        isolation.send(channel, _run_task(entry))


def _is_in(search_path: str, module: str) -> bool:
    paths = (os.path.join(folder, module.partition(".")[0]) for folder in search_path.split(os.pathsep))
    return any(os.path.isdir(path) or os.path.isfile(f"{path}.py") for path in paths)


def _run_task(entry: dict[str, Any], libraries: str | None = None) -> dict[str, Any]:
    def body(channel: int) -> None:
        _add_libraries(libraries)
        (task.run if entry["fork"] else _run_in_new_interpreter)(entry, channel)

    ending = isolation.isolate(body, entry["timeout"])
    report: dict[str, Any] = {"output": ending.output}
    for message in ending.messages:
        report.update(message)
    if "ended" not in report:
        report["ended"] = "timeout" if ending.timed_out else "crash"
        stopped = f"stopped after {entry['timeout']} s"
        report["reason"] = stopped if ending.timed_out else isolation.describe_exit(ending.status)
    return report


def _run_in_new_interpreter(entry: dict[str, Any], channel: int) -> None:
    with open(".task.json", "w", encoding="utf-8") as file:
        json.dump(entry, file)
    os.set_inheritable(channel, True)
    os.execv(sys.executable, [sys.executable, _BOOT, "task", ".task.json", str(channel)])
