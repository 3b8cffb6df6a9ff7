"""The worker's main process: imports torch once, then forks for each group of tasks that the host sends.

It only ever imports: one backward here would break the children's on torch 1.7 and 1.10.
"""

from __future__ import annotations

import contextlib
import functools
import gc
import importlib
import inspect
import json
import os
import select
import signal
import sys
import traceback
from typing import Any

from gradcase.orphans import die_with_parent
from gradcase.worker import groups, isolation, provenance, task


def main(arguments: list[str]) -> None:
    _name_import_frames()
    if arguments[0] == "task":
        with open(arguments[1], encoding="utf-8") as file:
            task.run(json.load(file), int(arguments[2]))
        os._exit(0)
    requests, replies = _take_standard_streams()
    settings = json.loads(arguments[1])
    try:
        hello = provenance.describe(settings["device"], settings["distributions"])
    except provenance.NoDevice as refusal:
        hello = {"refusal": str(refusal)}
    except Exception:
        hello = {"failure": traceback.format_exc(chain=False)}
    else:
        for module in settings["preload"]:
            with contextlib.suppress(Exception):
                importlib.import_module(module)
    gc.freeze()  # or each child's first collection would copy every page
    isolation.send(replies, hello)
    _serve(requests, replies)
    os._exit(0)


def _name_import_frames() -> None:
    """Or inspect.stack(), which mmcv calls while it is imported, searches all modules for each such frame."""
    for module in ("importlib._bootstrap", "importlib._bootstrap_external"):
        inspect.modulesbyfile[f"<frozen {module}>"] = module


def _take_standard_streams() -> tuple[int, int]:
    requests, replies = os.dup(0), os.dup(1)
    isolation.private_descriptors.update((requests, replies))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    return requests, replies


def _serve(requests: int, replies: int) -> None:
    """Until the host closes its end, as it also does by dying."""
    running: dict[int, tuple[int, int]] = {}
    received = {requests: b""}
    try:
        while True:
            for descriptor in select.select(list(received), [], [])[0]:
                chunk = os.read(descriptor, 1 << 20)
                received[descriptor] += chunk
                if descriptor == requests:
                    if not chunk:
                        return
                    *lines, received[requests] = received[requests].split(b"\n")
                    for group in map(json.loads, lines):
                        pid, channel = isolation.fork(functools.partial(_manage, group))
                        running[channel], received[channel] = (pid, group["id"]), b""
                        isolation.private_descriptors.add(channel)
                elif not chunk:
                    pid, group_id = running.pop(descriptor)
                    os.waitpid(pid, 0)
                    isolation.private_descriptors.remove(descriptor)
                    os.close(descriptor)
                    reports = [json.loads(line) for line in received.pop(descriptor).split(b"\n")[:-1]]
                    isolation.send(replies, {"id": group_id, "reports": reports})
    finally:
        for pid, _ in running.values():
            os.kill(pid, signal.SIGTERM)
            os.waitpid(pid, 0)


def _manage(group: dict[str, Any], channel: int) -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    die_with_parent(signal.SIGTERM)
    with contextlib.suppress(SystemExit):
        groups.run(group, channel)
