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

_PRELOADED = ("torch", "torch._dynamo", "gradcase.guest.tracer.attachment", "gradcase.guest.script.recording")


def start(shared_journal: journal.Journal, surroundings: list[Any]) -> None:
    keep_bytecode(Surroundings(*surroundings))
    for module in _PRELOADED:
        with contextlib.suppress(ImportError):
            importlib.import_module(module)
    gc.freeze()  # or each child's first collection would copy every page
    adopt_orphans()
    shared_memory = _shared_memory()
    print("\nready", flush=True)
    for line in iter(sys.stdin.buffer.raw.readline, b""):  # type: ignore[union-attr]
        request, *details = json.loads(line)
        if request == "tidy":
            print(json.dumps(_tidy(*details) and _shared_memory() == shared_memory), flush=True)
            continue
        variables, output, errors, limits = details
        open(pulse_file(shared_journal), "wb").close()
        if not (child := os.fork()):
            _become_the_script(variables, output, errors)
            return
        end = attend(child, functools.partial(_exit_status, child), shared_journal, Limits(*limits))
        kill_descendants(child)
        print(json.dumps(end), flush=True)
    os._exit(0)


def _tidy(made: list[str], entered: list[str]) -> bool:
    """A folder that had files and is empty now was removed and made anew."""
    try:
        for path in made:
            (os.rmdir if os.path.isdir(path) and not os.path.islink(path) else os.unlink)(path)
        return all(map(os.listdir, entered))
    except OSError:
        return False


def _shared_memory() -> set[str]:
    """Without the files that torch and OpenMP name after a process, which no other looks for."""
    paths = glob.glob(f"{SHARED_MEMORY}/*")
    return {path for path in paths if not os.path.basename(path).startswith(("torch_", "__KMP_"))}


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
