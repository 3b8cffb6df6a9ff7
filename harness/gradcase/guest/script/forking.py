"""Imports torch once, and forks for each run: for a small script, that import is most of a run.

This happens while Python starts. A child returns from here, and Python goes on to run the script as always.
"""

from __future__ import annotations

import contextlib
import functools
import gc
import glob
import importlib
import json
import os
import sys
from typing import Any

from gradcase.base.orphans import adopt_orphans, die_with_parent, kill_descendants
from gradcase.guest.warden.attending import attend, pulse_file
from gradcase.guest.warden.inside import Surroundings, keep_bytecode
from gradcase.wire import journal
from gradcase.wire.orders import SHARED_MEMORY, Limits

_PRELOADED = ("torch", "torch._dynamo", "gradcase.guest.tracer.attachment", "gradcase.guest.script.parts")


def start(shared_journal: journal.Journal, surroundings: list[Any]) -> None:
    keep_bytecode(Surroundings(*surroundings))
    for module in _PRELOADED:
        with contextlib.suppress(ImportError):
            importlib.import_module(module)
    gc.freeze()  # or each child's first collection would copy every page
    adopt_orphans()
    shared_memory = set(glob.glob(f"{SHARED_MEMORY}/*"))
    print("\nready", flush=True)
    for line in iter(sys.stdin.buffer.raw.readline, b""):  # type: ignore[union-attr]
        variables, output, errors, limits = json.loads(line)
        open(pulse_file(shared_journal), "wb").close()
        if not (child := os.fork()):
            _become_the_script(variables, output, errors)
            return
        end = attend(child, functools.partial(_exit_status, child), shared_journal, Limits(*limits))
        kill_descendants(child)
        print(json.dumps([end, set(glob.glob(f"{SHARED_MEMORY}/*")) != shared_memory]), flush=True)
    os._exit(0)


def _become_the_script(variables: dict[str, str], output: str, errors: str) -> None:
    os.setsid()
    die_with_parent()
    for descriptor, (path, mode) in enumerate([(os.devnull, "rb"), (output, "wb"), (errors, "wb")]):
        with open(path, mode) as file:
            os.dup2(file.fileno(), descriptor)
    os.environ.update(variables)
    journal.start_instrument()


def _exit_status(child: int) -> int | None:
    ended, status = os.waitpid(child, os.WNOHANG)
    return None if not ended else -os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)
