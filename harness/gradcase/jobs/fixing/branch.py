"""A script as patched so far, under one reading of what it means."""

from __future__ import annotations

from typing import NamedTuple, Sequence

from gradcase.jobs.fixing import meanings
from gradcase.jobs.fixing.meanings import Decision
from gradcase.jobs.fixing.reference import Check, Reference
from gradcase.launch.confinement.room import Patched
from gradcase.wire.findings import Finding
from gradcase.wire.plan import Meaning


class Branch(NamedTuple):
    reference: Reference
    """It shows the numbers of that reading."""
    findings: Sequence[Finding]
    """Those that are left."""
    patched: Patched = {}  # noqa: RUF012
    fixed: tuple[Finding, ...] = ()
    """With the lines of the unpatched files."""
    decisions: tuple[Decision, ...] = ()
    hides_a_write: bool = False
    """Since the reference's form of the script, a write has gone to a copy."""
    dead_names: frozenset[str] = frozenset()
    """Variables that saw such a write, and that the program never reads."""
    refusal: str | None = None
    """If findings are left, what was wrong with the first patch for the first."""
    doubt: str | None = None
    """How the meanings were first seen to differ."""

    @property
    def name(self) -> str:
        return "+".join(dict.fromkeys(decision.name for decision in self.decisions))

    @property
    def is_a_workaround(self) -> bool:
        return any(decision.name == meanings.WORKAROUND for decision in self.decisions)

    @property
    def contradicts_itself(self) -> bool:
        """One loss cannot have its gradients from both the old weights and the new."""
        old, new = (
            {
                each.finding.needed.source.partition("backward")[0]
                for each in self.decisions
                if each.name == name and each.finding.needed
            }
            for name in (meanings.OLD_WEIGHTS, meanings.NEW_WEIGHTS)
        )
        return bool(old & new)

    def checked_against(self, reference: Reference, meaning: Meaning | None = None) -> Check:
        check = reference.check(self.patched, meaning)
        if self.hides_a_write and check.is_partial:
            run = reference.trials.recorded(self.patched, meaning)
            for name in reference.held_apart(run):
                if name not in self.dead_names:
                    return Check(
                        f"`{name}` has other values, and the script may read it after the compared steps"
                    )
        return check

    def decided(self, name: str) -> Branch:
        """For the finding that was patched last."""
        return self._replace(decisions=(*self.decisions, Decision(name, self.fixed[-1])))
