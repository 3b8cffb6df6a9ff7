"""The worker's main process: imports torch once, then hands each group of tasks to a watcher.

It only ever imports: one backward here would break the children's on torch 1.7 and 1.10.
"""

from __future__ import annotations

import contextlib
import gc
import importlib
import inspect
import json
import os
import select
import traceback

from gradcase.guest.worker import bytecode, isolation, provenance, task
from gradcase.guest.worker.watchers import Watcher


def main(arguments: list[str]) -> None:
    _name_import_frames()
    gc.set_threshold(100_000)  # imports make many objects and little garbage
    if arguments[0] == "task":
        with open(arguments[1], encoding="utf-8") as file:
            task.run(json.load(file), int(arguments[2]))
        os._exit(0)
    requests, replies = _take_standard_streams()
    settings = json.loads(arguments[1])
    if "bytecode" in settings:
        bytecode.share(*settings["bytecode"])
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
        if settings["preload"]:
            from gradcase.guest.torch_api.compiling import exempt_tracer  # imports torch

            exempt_tracer()
    gc.freeze()  # or each child's first collection would copy every page
    isolation.send(replies, hello)
    _serve(requests, replies)
    isolation.clear_after(os.getpid())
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
    watchers: list[Watcher] = []
    received = b""
    try:
        while True:
            readable = select.select([requests, *(watcher.channel for watcher in watchers)], [], [])[0]
            for watcher in watchers:
                if watcher.channel in readable and (reply := watcher.read()):
                    isolation.send(replies, reply)
            watchers = [watcher for watcher in watchers if watcher.alive]
            if requests in readable:
                if not (chunk := os.read(requests, 1 << 20)):
                    return
                *lines, received = (received + chunk).split(b"\n")
                for group in map(json.loads, lines):
                    if all(watcher.group for watcher in watchers):
                        watchers.append(Watcher())
                    next(watcher for watcher in watchers if not watcher.group).take(group)
    finally:
        for watcher in watchers:
            if watcher.alive:
                watcher.stop()
