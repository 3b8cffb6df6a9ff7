"""The three places where `gradcase run` runs its cells: your interpreter, the pinned columns, and Slurm."""

from __future__ import annotations

import argparse
import contextlib
from pathlib import Path
from typing import Callable, Sequence

from rich.filesize import decimal

from gradcase.cases.corpus import load_corpus
from gradcase.cases.schema import Case
from gradcase.cli import arguments
from gradcase.cli.output import Meter, notice
from gradcase.environments import gpu
from gradcase.environments.own import OwnEnvironment
from gradcase.environments.protocol import Environment
from gradcase.locks.folder import LockFolder
from gradcase.locks.schema import Overlay
from gradcase.plan import ColumnPlan, NotLocked, plan_column
from gradcase.results import files
from gradcase.running.cell_cache import CellCache
from gradcase.running.column import ColumnRun
from gradcase.running.own import plan_own_column
from gradcase.running.recorder import Recorder
from gradcase.running.scheduler import run_columns
from gradcase.workspace import Workspace, cache_directory


class Execution:
    def __init__(
        self,
        args: argparse.Namespace,
        workspace: Workspace,
        locks: LockFolder,
        cases: Sequence[Case],
        recorded: Sequence[Case],
        folder: Path,
    ) -> None:
        """Of `cases`, those in `recorded` are written to `folder`."""
        self.args = args
        self.workspace = workspace
        self.locks = locks
        self.cases = cases
        self.recorded = recorded
        self.folder = folder
        self.meter = Meter()

    def in_own_interpreter(self) -> Recorder:
        environment = OwnEnvironment(self.args.python)
        column, provenance = plan_own_column(self.cases, environment, self.args.device)
        recorder = self._recorder([column], None)
        run = recorder.new_run(column, provenance, repeat=self.args.repeat, fork=not self.args.no_fork)
        self._execute([run], lambda _: environment, recorder, lambda _: None)
        return recorder

    def on_slurm(self) -> Recorder:
        from gradcase.running.slurm import run_on_slurm

        columns = self._pinned_columns()
        recorder = self._recorder(columns, None)
        run_on_slurm(columns, _forwarded_flags(self.args), self.args.jobs or 2, recorder, notice)
        return recorder

    def on_pinned_columns(self) -> Recorder:
        args = self.args
        columns = self._pinned_columns()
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
            if args.prune and run.column.lock:
                later = [overlay for other in runs[index + 1 :] for overlay in other.column.overlays]
                backend.remove(run.column.lock, self._overlays(columns[index]), later)

        self._execute(runs, prepare, recorder, prune)
        return recorder

    def _pinned_columns(self) -> list[ColumnPlan]:
        build = arguments.build_of(self.args)
        locked = [self.locks.column(torch, build) for torch in self.locks.releases(self.args.torch)]
        return [plan_column(self.cases, lock, self.args.device, self.locks) for lock in locked]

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


def _forwarded_flags(args: argparse.Namespace) -> list[str]:
    flags = ["--backend", args.backend, "--device", args.device, "--repeat", str(args.repeat)]
    flags += ["--build", args.build] if args.build else []
    switches = {"--force": args.force, "--no-fork": args.no_fork, "--prune": args.prune}
    return flags + [flag for flag, given in switches.items() if given]
