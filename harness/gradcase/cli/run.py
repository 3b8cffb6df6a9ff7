"""`gradcase run`: plan, run, record, report."""

from __future__ import annotations

import argparse
import contextlib
from pathlib import Path
from typing import Callable, Sequence

from rich.filesize import decimal

from gradcase.cases.corpus import load_corpus, select_cases
from gradcase.cases.schema import Case
from gradcase.cli import arguments, run_summary
from gradcase.cli.output import Meter, notice
from gradcase.environments import gpu
from gradcase.environments.own import OwnEnvironment
from gradcase.environments.protocol import Environment
from gradcase.errors import InputError
from gradcase.locks.folder import LockFolder
from gradcase.locks.schema import Overlay
from gradcase.plan import ColumnPlan, NotLocked, plan_column
from gradcase.results import files
from gradcase.results.matrix import load_matrix
from gradcase.running.cell_cache import CellCache
from gradcase.running.column import ColumnRun
from gradcase.running.own import plan_own_column
from gradcase.running.recorder import Recorder
from gradcase.running.scheduler import run_columns
from gradcase.workspace import cache_directory, find_workspace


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
    return _Run(args).carry_out()


class _Run:
    def __init__(self, args: argparse.Namespace) -> None:
        _refuse_conflicts(args)
        self.args = args
        self.workspace = find_workspace()
        self.locks = LockFolder(self.workspace.locks)
        self.cases = select_cases(args.cases, self.workspace.cases)
        if not self.cases:
            raise InputError(
                f"There are no cases in {self.workspace.cases}.", "Write one with `gradcase new NAME`."
            )
        # What is not the corpus on a pinned column stays out of its results, unless a folder is named.
        self.recorded = [
            c for c in self.cases if args.results or (self.locks.is_in_corpus(c) and not args.python)
        ]
        self.folder: Path = args.results or self.workspace.results
        self.meter = Meter()

    def carry_out(self) -> int:
        recorder = self._run_own() if self.args.python else self._run_pinned()
        if self.recorded:
            self._write_reports(recorder.changed)
        status = run_summary.summarise(recorder.outcomes, self.cases, self.args, self.locks, self.workspace)
        if self.recorded:
            notice(f"Recorded in {self.folder}; open index.html there for the matrix.", "dim")
        if len(self.recorded) < len(self.cases):
            notice(
                "Your own interpreter and cases outside the corpus are recorded only with --results DIR.",
                "dim",
            )
        return status

    def _run_own(self) -> Recorder:
        environment = OwnEnvironment(self.args.python)
        column, provenance = plan_own_column(self.cases, environment, self.args.device)
        recorder = self._recorder([column], None)
        run = recorder.new_run(column, provenance, repeat=self.args.repeat, fork=not self.args.no_fork)
        self._execute([run], lambda _: environment, recorder, lambda _: None)
        return recorder

    def _run_pinned(self) -> Recorder:
        args = self.args
        locked = [
            self.locks.column(torch, arguments.build_of(args)) for torch in self.locks.releases(args.torch)
        ]
        columns = [plan_column(self.cases, lock, args.device, self.locks) for lock in locked]
        if args.slurm:
            from gradcase.running.slurm import run_on_slurm

            recorder = self._recorder(columns, None)
            run_on_slurm(columns, _forwarded_flags(args), args.jobs or 2, recorder, notice)
            return recorder
        backend = arguments.make_backend(args, self.workspace, self.meter.installing)
        cards = gpu.find_gpus() if args.device == "cuda" else []
        recorder = self._recorder(columns, CellCache(cache_directory(), f"{backend.name} {cards}"))
        again = args.force or args.repeat > 1 or args.no_fork
        pending = columns if again else [recorder.reuse(column) for column in columns]
        runs = [
            recorder.new_run(column, {"backend": backend.name}, repeat=args.repeat, fork=not args.no_fork)
            for column in pending
        ]
        wanted = [
            (r.column.lock, self._overlays(r.column))
            for r in runs
            if r.groups and r.column.lock and gpu.can_drive(r.column.lock, cards)
        ]
        if size := backend.download_size(wanted):
            notice(f"Up to {decimal(size)} will be downloaded.")

        def prepare(column: ColumnPlan) -> Environment:
            assert column.lock
            gpu.require_drivable(column.lock, cards)
            return backend.prepare(
                column.lock, self._overlays(column), [case.path.parent for case in self.cases]
            )

        def prune(run: ColumnRun) -> None:
            index = runs.index(run)
            if args.prune:
                later = [overlay for other in runs[index + 1 :] for overlay in other.column.overlays]
                backend.remove(locked[index], self._overlays(columns[index]), later)

        self._execute(runs, prepare, recorder, prune)
        return recorder

    def _overlays(self, column: ColumnPlan) -> list[Overlay]:
        """An image holds the whole corpus's, so that it serves any choice of cases."""
        assert column.lock
        overlays = column.overlays
        for case in load_corpus() if self.args.backend == "docker" else ():
            with contextlib.suppress(NotLocked):
                overlays += plan_column([case], column.lock, column.device, self.locks).overlays
        return overlays

    def _recorder(self, columns: Sequence[ColumnPlan], cache: CellCache | None) -> Recorder:
        if self.recorded:
            files.require_writable(self.folder)
            for column in columns:  # a damaged file is named before any work is done
                files.read_file(
                    files.results_path(self.folder, column.torch, column.device, own=not column.lock)
                )
        return Recorder(self.folder, {case.name for case in self.recorded}, cache)

    def _execute(
        self,
        runs: Sequence[ColumnRun],
        prepare: Callable[[ColumnPlan], Environment],
        recorder: Recorder,
        after: Callable[[ColumnRun], None],
    ) -> None:
        def on_done(run: ColumnRun) -> None:
            recorder.write(run.column.torch)
            if run.groups:
                notice(f"Finished torch {run.column.torch}", "dim")
            after(run)

        with self.meter.bar("Running cells", sum(len(run.column.cells) for run in runs)) as advance:
            recorder.on_outcome = lambda: advance(1)
            try:
                run_columns(
                    runs,
                    prepare,
                    jobs=self.args.jobs or arguments.usable_cores(),
                    on_done=on_done,
                    one_at_a_time=self.args.prune,
                )
            finally:
                recorder.write_all()

    def _write_reports(self, changed: bool) -> None:
        page = self.folder / "index.html"
        inputs = (self.workspace.cases, *self.folder.glob("*.json"))  # a case deleted, or results copied in
        if not changed and page.exists() and all(p.stat().st_mtime <= page.stat().st_mtime for p in inputs):
            return
        from gradcase.reports.publish import write_reports  # slow to import

        try:
            cases: dict[str, Case] = {case.name: case for case in (*load_corpus(), *self.recorded)}
            write_reports(
                load_matrix(list(cases.values()), self.folder, self.locks), self.folder, self.workspace
            )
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


def _forwarded_flags(args: argparse.Namespace) -> list[str]:
    flags = ["--backend", args.backend, "--device", args.device, "--repeat", str(args.repeat)]
    flags += ["--build", args.build] if args.build else []
    switches = {"--force": args.force, "--no-fork": args.no_fork, "--prune": args.prune}
    return flags + [flag for flag, given in switches.items() if given]
