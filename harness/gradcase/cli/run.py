"""`gradcase run`: plan, run, record, report."""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import Sequence

from gradcase.cases.corpus import load_corpus, select_cases
from gradcase.cases.schema import Case
from gradcase.cli import arguments, run_summary
from gradcase.cli.output import notice
from gradcase.cli.run_execution import Execution
from gradcase.errors import InputError
from gradcase.locks.folder import LockFolder
from gradcase.results import files
from gradcase.results.matrix import load_matrix
from gradcase.workspace import Workspace, find_workspace


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("cases", nargs="*", metavar="CASE|PATH", help="default: the whole corpus")
    arguments.add_environment_arguments(parser, "the default columns")
    arguments.add_json_argument(parser)
    parser.add_argument("--python", metavar="EXE", help="run in this interpreter instead of the pinned ones")
    parser.add_argument(
        "--results", type=Path, metavar="DIR", help="record here, --python and outside cases too"
    )
    parser.add_argument("--force", action="store_true", help="run cells again even if nothing has changed")
    parser.add_argument(
        "-j",
        "--jobs",
        type=arguments.positive,
        metavar="N",
        help="default: one for each core, or 2 in each Slurm job",
    )
    parser.add_argument(
        "--repeat",
        type=arguments.positive,
        default=1,
        metavar="N",
        help="run with N seeds, and report cells that disagree",
    )
    parser.add_argument("--no-fork", action="store_true", help="give every repro and fix a new interpreter")
    parser.add_argument("--slurm", action="store_true", help="send one Slurm job for each column")


def run(args: argparse.Namespace) -> int:
    _refuse_conflicts(args)
    workspace = find_workspace()
    locks = LockFolder(workspace.locks)
    cases = select_cases(args.cases, workspace.cases)
    if not cases:
        raise InputError(f"There are no cases in {workspace.cases}.", "Write one with `gradcase new NAME`.")
    # What is not the corpus on a pinned column stays out of its results, unless a folder is named.
    recorded = [case for case in cases if args.results or (locks.is_in_corpus(case) and not args.python)]
    folder: Path = args.results or workspace.results

    execution = Execution(args, workspace, locks, cases, recorded, folder)
    if args.python:
        recorder = execution.in_own_interpreter()
    else:
        recorder = execution.on_slurm() if args.slurm else execution.on_pinned_columns()

    if recorded and (recorder.changed or _reports_are_behind(folder, workspace)):
        _write_reports(recorded, folder, workspace, locks)
    status = run_summary.summarise(recorder.outcomes, cases, args, locks, workspace)
    if recorded:
        notice(f"Recorded in {folder}; open index.html there for the matrix.", "dim")
    if len(recorded) < len(cases):
        notice(
            "Your own interpreter and cases outside the corpus are recorded only with --results DIR.", "dim"
        )
    return status


def _reports_are_behind(folder: Path, workspace: Workspace) -> bool:
    page = folder / "index.html"
    inputs = (workspace.cases, *folder.glob("*.json"))  # a case deleted, or results copied in
    return not page.exists() or any(path.stat().st_mtime > page.stat().st_mtime for path in inputs)


def _write_reports(recorded: Sequence[Case], folder: Path, workspace: Workspace, locks: LockFolder) -> None:
    from gradcase.reports.publish import write_reports  # slow to import

    try:
        cases = {case.name: case for case in (*load_corpus(), *recorded)}
        with files.exclusive(folder):
            matrix = load_matrix(list(cases.values()), folder, locks)
            write_reports(matrix, folder, workspace)
    except InputError as error:
        notice(f"The cells are recorded, but the reports were not written: {error}", "yellow")


def _refuse_conflicts(args: argparse.Namespace) -> None:
    pinned_only = {
        "--torch": args.torch,
        "--backend docker": args.backend == "docker",
        "--slurm": args.slurm,
        "--prune": args.prune,
        "--build": args.build,
    }
    for flag, given in pinned_only.items():
        if given and args.python:
            raise InputError(
                f"{flag} is for the pinned releases, and --python for your own.", "Drop one of them."
            )
