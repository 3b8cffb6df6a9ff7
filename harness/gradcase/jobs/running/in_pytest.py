"""Cells on demand, for the pytest plugin. They go through the same worker and verdicts as `gradcase run`."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Sequence

from gradcase.cases.schema import Case, Device, LevelName
from gradcase.environments.own import for_cases
from gradcase.jobs.running.column import ColumnRun
from gradcase.jobs.running.own import plan_own_column
from gradcase.results.verdicts import Cell, Outcome


class Session:
    def __init__(self, cases: Sequence[Case], device: Device) -> None:
        environment = for_cases(sys.executable)
        column, _ = plan_own_column(list({case.path: case for case in cases}.values()), environment, device)
        self._cells: dict[tuple[Path, str], Cell] = {}
        self._run = ColumnRun(column, self._keep)
        self._run.start(environment)
        self._run.settle_unavailable()

    def cell(self, case: Case, level: LevelName) -> Cell:
        """Both sides run together, since a fix is proven against its repro."""
        if (case.path, level) not in self._cells:
            for group in self._run.groups:
                if any((plan.case.path, plan.level) == (case.path, level) for plan, _ in group.sides):
                    self._run.run(group)
        return self._cells[case.path, level]

    def close(self) -> None:
        self._run.close()

    def _keep(self, outcome: Outcome) -> None:
        self._cells[outcome.plan.case.path, outcome.plan.level] = outcome.cell
