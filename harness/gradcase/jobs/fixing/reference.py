"""A script's reference run, and the comparison of patched runs with it."""

from __future__ import annotations

import concurrent.futures
import time
from typing import Sequence

from gradcase.base.places import Place
from gradcase.jobs.fixing import agreement
from gradcase.launch.confinement.room import Patched
from gradcase.launch.fix_runs import FixRun, FixRuns
from gradcase.wire.findings import Finding
from gradcase.wire.fix_settings import Extent, Meaning
from gradcase.wire.orders import Limits

DEFAULT_STEPS = 6
# Without --steps, a run goes on for this long, so that a short script is covered to its last line.
SECONDS = 3
PATIENCE = Limits(idle=20, busy=90)


class Reference:
    def __init__(self, runs: FixRuns, traced: FixRun, steps: int | None) -> None:
        """`traced` is the unpatched script under the tracer."""
        self._runs = runs
        self._runs_alone = any(process.runs_alone for process in traced.processes)
        self._second: FixRun | None = None
        self.missing: str | None = None
        """Why nothing can be verified."""
        self.meaning = Meaning(
            truncates=any(each.mechanism == "recurrent-state" for each in traced.session.findings)
        )
        failed_at = traced.passes if traced.failure else 0
        count = steps or DEFAULT_STEPS
        self._sought = Extent(max(0, failed_at - count), failed_at + count, seconds=0 if steps else SECONDS)
        self._run()

    def adopt(self, finding: Finding) -> None:
        """A bug that another one hid may call for another meaning."""
        if finding.mechanism == "recurrent-state" and not self.meaning.truncates:
            self.meaning = self.meaning._replace(truncates=True)
            self._run()

    def side_by_side(
        self, runs: Sequence[tuple[str, Patched]], *, in_detail_only: bool = False
    ) -> list[FixRun]:
        extent = self.extent._replace(stop_at=self.extent.detail_to) if in_detail_only else self.extent
        pool = concurrent.futures.ThreadPoolExecutor(1 if self._runs_alone or self._runs.forks else 2)
        try:
            return list(
                pool.map(
                    lambda run: self._runs.run(run[0], run[1], extent, self.meaning, self._limits),
                    runs,
                )
            )
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def disagreement(self, run: FixRun) -> str | None:
        """A second reference run is made only to explain one: a run that agrees has shown that it repeats."""
        if run.blocked:
            self.missing = self.missing or f"The patched script could not be checked: {run.blocked}."
            return None
        if self.missing or run.failure:
            return run.failure and f"it fails: {run.failure}"
        if agreement.first_disagreement(run, self.run, self._second) and not self._second:
            (self._second,) = self.side_by_side([("second reference", {})])
            if unsteady := agreement.first_disagreement(self._second, self.run, self._second):
                self.missing = f"Two reference runs disagree, though both were seeded alike: {unsteady}."
                return None
        return agreement.first_disagreement(run, self.run, self._second)

    @property
    def printed_lines(self) -> int:
        return agreement.compared_lines(self.run, self._second)

    @property
    def leaf_writes(self) -> list[tuple[Place, str]]:
        return [each for process in self.run.processes[:1] for each in process.leaf_writes]

    def _run(self) -> None:
        began = time.monotonic()
        self.run = self._runs.run("reference", {}, self._sought, self.meaning, PATIENCE)
        self._limits = PATIENCE._replace(total=120 + 30 * (time.monotonic() - began))
        if self.run.has_stalled and self.run.end.stopped_for:  # so will the others, and need no long wait
            self._limits = self._limits._replace(
                **{self.run.end.stopped_for: 1.5 * self.run.end.longest_pause + 1}
            )
        took_an_input = any(meaning == "forward" for _, meaning in self.leaf_writes)
        is_trained = any(each.were_starting_values for each in self.run.processes) or "non-leaf" in (
            self.run.failure or ""
        )
        if took_an_input and is_trained and not self.meaning.initialises:
            self.meaning = self.meaning._replace(initialises=True)
            return self._run()
        self._second = None
        self.missing = None
        if self.run.failure or not self.run.processes:
            cause = (self.run.failure or "no process reported its numbers").removeprefix("TwoMeanings: ")
            self.missing = f"There is no reference run to compare with: {cause.rstrip('.')}."
            self.extent = self._sought
        else:
            if agreement.has_an_unreadable_loss(self.run):
                self.missing = "The value of the loss cannot be read, so the runs cannot be compared."
            first = self.run.processes[0]
            detail_to = first.passes + (not first.stopped) if first.detail_to is None else first.detail_to
            self.extent = Extent(self._sought.detail_from, detail_to, first.passes if first.stopped else None)
        return None
