"""What the tracer found in a user's script."""

from __future__ import annotations

from typing import NamedTuple, Sequence

from gradcase.cases.schema import Case
from gradcase.guest.tracer.session import Session
from gradcase.launch.script import Ending


class Explanation(NamedTuple):
    session: Session
    cases: Sequence[Case | None]
    """The nearest case for each finding."""
    ending: Ending

    @property
    def failed_otherwise(self) -> bool:
        return bool(self.ending.status) and not self.ending.values("stopped") and not self.session.findings
