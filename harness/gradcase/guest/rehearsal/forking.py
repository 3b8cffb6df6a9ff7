"""Imports torch once, and forks for each rehearsal: for a small script, that import is most of a run.

This happens while Python starts. A child returns from here, and Python goes on to run the script as always.
"""

from __future__ import annotations

import contextlib
import gc
import importlib
import json
import os
import signal
import sys

from gradcase.base.orphans import die_with_parent
from gradcase.guest import journal

_PRELOADED = ("torch", "torch._dynamo", "gradcase.guest.tracer.attachment", "gradcase.guest.rehearsal.parts")


def start(_: journal.Journal) -> None:
    for module in _PRELOADED:
        with contextlib.suppress(ImportError):
            importlib.import_module(module)
    gc.freeze()  # or each child's first collection would copy every page
    print("\nready", flush=True)
    for line in iter(sys.stdin.buffer.raw.readline, b""):  # type: ignore[union-attr]
        variables, output, errors, timeout = json.loads(line)
        if not (child := os.fork()):
            _become_the_script(variables, output, errors)
            return
        print(json.dumps(_wait_for(child, timeout)), flush=True)
    os._exit(0)


def _become_the_script(variables: dict[str, str], output: str, errors: str) -> None:
    os.setsid()
    die_with_parent()
    for descriptor, (path, mode) in enumerate([(os.devnull, "rb"), (output, "wb"), (errors, "wb")]):
        with open(path, mode) as file:
            os.dup2(file.fileno(), descriptor)
    os.environ.update(variables)
    journal.start_instrument()


def _wait_for(child: int, timeout: float | None) -> int | None:
    """Its exit status, or None after the time limit."""
    expired: list[object] = []

    def kill(*alarm: object) -> None:
        expired.extend(alarm)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(child, signal.SIGKILL)

    previous = signal.signal(signal.SIGALRM, kill)
    signal.alarm(int(timeout or 0))
    status = os.waitpid(child, 0)[1]
    signal.alarm(0)
    signal.signal(signal.SIGALRM, previous)
    kill()
    return None if expired else -os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)
