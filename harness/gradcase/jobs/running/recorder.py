"""Collecting a run's outcomes, and keeping each as soon as it is known."""

from __future__ import annotations

from pathlib import Path
from typing import Callable, Mapping

from gradcase.environments.plan import ColumnPlan
from gradcase.jobs.running.cell_cache import CellCache
from gradcase.jobs.running.column import ColumnRun
from gradcase.results import files
from gradcase.results.verdicts import Outcome


class Recorder:
    def __init__(self, folder: Path, recordable: set[str], cache: CellCache | None) -> None:
        """Only the cases named in `recordable` are written to `folder`."""
        self.outcomes: list[Outcome] = []
        self.changed = False
        self.on_outcome: Callable[[], None] = lambda: None
        self._folder = folder
        self._recordable = recordable
        self._cache = cache
        self._unwritten: dict[str, list[Outcome]] = {}
        self._provenance: dict[str, Mapping[str, str]] = {}

    def reuse(self, column: ColumnPlan) -> ColumnPlan:
        """Takes what the cache has, and returns the rest of the column."""
        rest = []
        for plan in column.cells:
            cached = self._cache.get(column, plan) if self._cache else None
            if cached:
                self.add(Outcome(plan, cached.cell, reused=True), cached.provenance)
            else:
                rest.append(plan)
        return column._replace(cells=rest)

    def new_run(self, column: ColumnPlan, known: Mapping[str, str], *, repeat: int, fork: bool) -> ColumnRun:
        def finished(outcome: Outcome) -> None:
            if self._cache:
                self._cache.put(column, outcome.plan, outcome.cell, run.provenance)
            self.add(outcome, run.provenance)

        run = ColumnRun(column, finished, repeat=repeat, fork=fork)
        run.provenance.update(known)
        return run

    def add(self, outcome: Outcome, provenance: Mapping[str, str]) -> None:
        torch = outcome.cell.torch
        self.outcomes.append(outcome)
        self._unwritten.setdefault(torch, []).append(outcome)
        if "torch" in provenance or torch not in self._provenance:
            self._provenance[torch] = provenance
        self.on_outcome()

    def write(self, torch: str) -> None:
        cells = [o.cell for o in self._unwritten.pop(torch, []) if o.cell.case in self._recordable]
        if cells and files.record(self._folder, cells, self._provenance[torch]):
            self.changed = True

    def write_all(self) -> None:
        for torch in list(self._unwritten):
            self.write(torch)
