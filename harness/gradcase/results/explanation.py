"""What the tracer found in a user's script."""

from __future__ import annotations

from typing import Mapping, NamedTuple

from gradcase.cases.schema import Case
from gradcase.launch.script import Ending
from gradcase.wire.findings import Finding
from gradcase.wire.session import Session


class Explanation(NamedTuple):
    session: Session
    nearest: Mapping[Finding, Case]
    """The nearest case with the finding's mechanism."""
    alike: Mapping[Finding, Case]
    """Those of them that share a line or a library with the finding."""
    ending: Ending

    @property
    def failed_otherwise(self) -> bool:
        return bool(self.ending.status) and not self.ending.values("stopped") and not self.session.findings
