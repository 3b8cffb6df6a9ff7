"""Writing a new case's file."""

from __future__ import annotations

import importlib.util
import itertools
import keyword
import re
import sys
from pathlib import Path
from typing import Sequence

from gradcase.base import releases
from gradcase.base.errors import InputError, SetupError
from gradcase.base.progress import Progress
from gradcase.base.workspace import Workspace, find_workspace
from gradcase.cases.corpus import case_files
from gradcase.cases.scripts import read_script
from gradcase.environments.choice import Choice
from gradcase.jobs.fixing.fix import fix
from gradcase.jobs.new.draft import commonest_failure, draft_case
from gradcase.jobs.trying import bisection
from gradcase.jobs.trying.answer import Run
from gradcase.jobs.trying.request import Request
from gradcase.jobs.trying.runner import Runner
from gradcase.launch.confinement.runs import Confinement
from gradcase.launch.program import Program

# `python cases/NAME.py` puts the case ahead of any module with its name.
_MODULES = {"torch", "torchvision", "numpy", "conftest", *sys.stdlib_module_names}


def new_case(
    name: str,
    source: Path | None,
    requirements: Sequence[str],
    choice: Choice,
    timeout: int,
    progress: Progress,
) -> Path:
    """A copy of the template, or a draft from the failing script `source`."""
    workspace = find_workspace()
    path = _free_path(name.removesuffix(".py"), workspace)
    text = (workspace.cases / "_template.py").read_text(encoding="utf-8")
    if source:
        script = read_script(source)
        program = Program(str(source), [], is_module=False)
        with Confinement(program, choice, progress) as confinement:
            runner = Runner(Request(program, requirements, choice, timeout), confinement, progress)
            runs = _runs(runner, choice.torch)
        if not any(run.place for run in runs):
            outcomes = "; ".join(f"{run.torch}: {run.detail or run.outcome}" for run in runs)
            raise InputError(
                f"{source} raised no error of its own ({outcomes}).",
                f"Name other releases with --torch. For a silent bug, start from `gradcase new {name}`.",
            )
        torch = commonest_failure(runs).torch
        patched = _verified_fix(source, requirements, choice._replace(torch=torch), progress)
        if choice.prune:
            runner.releases.remove(runner.builds[torch])
        text = draft_case(
            script, runner.releases.requirements, runs, text, patched, runner.builds[torch].column.python
        )
    with path.open("x", encoding="utf-8", newline="\n") as file:
        file.write(text)
    return path


def _free_path(name: str, workspace: Workspace) -> Path:
    if not re.fullmatch(r"[a-z][a-z0-9_]{0,63}", name) or keyword.iskeyword(name):
        tidy = re.sub(r"[^a-z0-9]+", "_", name.lower()).strip("_0123456789")[:64]
        raise InputError(
            f"{name!r} is not a case name: use up to 64 lower-case letters, digits and underscores.",
            f"Try {tidy if tidy and tidy != name else 'mylib_residual_iadd'}.",
        )
    if name in _MODULES:
        raise InputError(
            f"A case called {name} would hide the Python module of that name.", "Choose a longer name."
        )
    path = (workspace.cases if workspace.is_checkout else Path.cwd()) / f"{name}.py"
    for taken in (*case_files(workspace.cases), *path.parent.glob("*.py")):
        if taken.name.lower() == path.name:
            raise InputError(
                f"The name {name} is taken by {taken}.", "Choose another; nothing was overwritten."
            )
    return path


def _verified_fix(
    source: Path, requirements: Sequence[str], choice: Choice, progress: Progress
) -> str | None:
    program = Program(str(source), [], is_module=False)
    answer = fix(
        program, requirements, choice, hide_gpus=choice.device == "cpu", steps=None, progress=progress
    )
    if answer.outcome == "verified" and list(answer.edits) == [source.resolve()]:
        return importlib.util.decode_source(answer.edits[source.resolve()].after)
    progress.notice("No patch to the script was verified, so the fix is left for you to write.")
    return None


def _runs(runner: Runner, typed: str | None) -> list[Run]:
    """On the named releases, or else on the default ones and those that settle each change between them."""
    runner.run_all(runner.releases.locks.releases(typed))
    pinned = runner.releases.locks.releases("all")
    for older, newer in itertools.pairwise([run for run in runner.runs.values() if run.answered]):
        if typed is None and older.failed != newer.failed:
            span = pinned[pinned.index(older.torch) : pinned.index(newer.torch) + 1]
            bisection.bisect(span, runner.releases.installed(), runner.run)
    runs = sorted(runner.runs.values(), key=lambda run: releases.numeric(run.torch))
    for run in runs:
        if run.outcome == "setup-failed":
            raise SetupError(f"torch {run.torch} could not be set up: {run.detail}", "Nothing was written.")
    return runs
