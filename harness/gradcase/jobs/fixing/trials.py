"""The runs of a script and of its patched forms, all as far as the first reference run went."""

from __future__ import annotations

import functools
import math
from pathlib import Path

from gradcase.launch.confinement.room import Patched
from gradcase.launch.fix_runs import FixRun, FixRuns
from gradcase.wire.orders import Limits
from gradcase.wire.plan import Extent, Handling, Meaning, Plan, Tracing

DEFAULT_STEPS = 6
PATIENCE = Limits(idle=20, busy=90)
_PASSES_PAST_THE_FAULT = 2  # in which a bug that it hid usually shows
_RUNS_KEPT = 12


class Trials:
    def __init__(self, runs: FixRuns, traced: FixRun, steps: int | None, seconds: float) -> None:
        """`traced` is the unpatched script under the tracer. Without `steps`, a run goes on for `seconds`."""
        self._runs, self._limits = runs, PATIENCE
        findings = [each for each in traced.session.findings if not each.spoils_values]
        last = max(((each.step or 1) - 1 for each in findings), default=0)
        self.fault_at = traced.passes if traced.failure and findings else last
        """The backward passes before the fault."""
        least = self.fault_at + (steps or DEFAULT_STEPS)
        self._glance = Extent(least=self.fault_at + _PASSES_PAST_THE_FAULT)
        self.extent = Extent(least=least, seconds=0 if steps else seconds)
        if len(findings) < len(traced.session.findings) or not findings:  # it may be read at the very end
            seen = max(least, traced.passes) if findings else traced.passes
            self.extent = self.extent._replace(least=seen, seconds=0 if traced.is_stopped else math.inf)
        self._is_settled = False
        self._run = functools.lru_cache(maxsize=_RUNS_KEPT)(self._run_anew)

    def traced(self, patched: Patched, *, is_whole: bool = False) -> FixRun:
        extent = self.extent if is_whole else self._glance._replace(stop_at=self.extent.stop_at)
        return self._run(Plan(tracing=Tracing(), extent=extent), _frozen(patched))

    def recorded(self, patched: Patched, meaning: Meaning | None, handling: Handling | None = None) -> FixRun:
        """With a meaning, a reference run. Otherwise it is under plain torch."""
        handling = (handling or Handling())._replace(patched_at=self.fault_at)
        return self._run(Plan(extent=self.extent, handling=handling, meaning=meaning), _frozen(patched))

    def measured(self, patched: Patched, meaning: Meaning) -> FixRun:
        return self._run(Plan(extent=self._glance, meaning=meaning, measures=True), _frozen(patched))

    def settle(self, run: FixRun) -> None:
        """All later runs go as far as the first reference run that gets past the fault."""
        if self._is_settled:
            return
        self._is_settled = True
        self.extent = Extent(run.passes if run.is_stopped else run.passes + 1 if run.failure else None)
        self._limits = PATIENCE._replace(total=120 + 30 * run.seconds)
        if run.has_stalled and run.end.stopped_for:  # so will the others, and need no long wait
            self._limits = self._limits._replace(**{run.end.stopped_for: 1.5 * run.end.longest_pause + 1})

    def _run_anew(self, plan: Plan, patched: tuple[tuple[Path, bytes], ...]) -> FixRun:
        return self._runs.run(plan, dict(patched), self._limits)


def _frozen(patched: Patched) -> tuple[tuple[Path, bytes], ...]:
    return tuple(sorted(patched.items()))
