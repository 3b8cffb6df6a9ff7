"""`gradcase new`: a case from the template, or a draft from a failing script."""

from __future__ import annotations

import argparse
import itertools
import keyword
import re
import shlex
import sys
from pathlib import Path

from gradcase import releases
from gradcase.cases.corpus import case_files
from gradcase.cases.reading import DRAFT_MARK
from gradcase.cli import trials
from gradcase.errors import InputError, SetupError
from gradcase.locks.folder import LockFolder
from gradcase.trying import bisection
from gradcase.trying.draft import draft_case
from gradcase.trying.runs import read_script
from gradcase.workspace import Workspace, find_workspace

# `python cases/NAME.py` puts the case ahead of any module with its name.
_MODULES = {"torch", "torchvision", "numpy", "conftest", *sys.stdlib_module_names}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME", help="such as mylib_residual_iadd")
    parser.add_argument(
        "--from", dest="script", type=Path, metavar="SCRIPT", help="draft it from this failing script"
    )
    trials.add_trial_arguments(parser, "with --from, the default columns and those that settle each change")


def run(args: argparse.Namespace) -> int:
    workspace = find_workspace()
    path = _free_path(args.name.removesuffix(".py"), workspace)
    template = (workspace.cases / "_template.py").read_text(encoding="utf-8")
    text = _draft(args, template, workspace) if args.script else template
    with path.open("x", encoding="utf-8", newline="\n") as file:
        file.write(text)
    word = path.stem if workspace.is_checkout else path.name
    task = f"Write the parts marked {DRAFT_MARK}" if args.script else "Edit it"
    print(f"Wrote {path}\n{task}, then: gradcase run {shlex.quote(word)}")
    return 0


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


def _draft(args: argparse.Namespace, template: str, workspace: Workspace) -> str:
    script = read_script(args.script, [])
    trial = trials.make_trial(script, args, workspace)
    chosen = LockFolder(workspace.locks).releases(args.torch)
    trial.run_all(chosen)
    pinned = list(trial.columns)
    for older, newer in itertools.pairwise(run for run in list(trial.runs.values()) if run.answered):
        if args.torch is None and older.failed != newer.failed:
            span = pinned[pinned.index(older.torch) : pinned.index(newer.torch) + 1]
            bisection.bisect(span, trial.installed(), trial.run)
    runs = sorted(trial.runs.values(), key=lambda run: releases.numeric(run.torch))
    for run in runs:
        if run.outcome == "setup-failed":
            raise SetupError(f"torch {run.torch} could not be set up: {run.detail}", "Nothing was written.")
    if not any(run.error and run.place for run in runs):
        outcomes = "; ".join(f"{run.torch}: {run.detail or run.outcome}" for run in runs)
        raise InputError(
            f"{args.script} raised no error of its own ({outcomes}).",
            f"Name other releases with --torch. For a silent bug, start from `gradcase new {args.name}`.",
        )
    return draft_case(script, trial.requirements, runs, template)
