"""The outcome of one traced stretch of a program."""

from __future__ import annotations

import dataclasses

from gradcase.base.text import one_line
from gradcase.wire.findings import Finding

TRACER_FAILED = "since the tracer failed"


class Session:
    def __init__(self) -> None:
        self.findings: list[Finding] = []
        self.warnings: list[Finding] = []
        self.ignored: list[Finding] = []
        self.backward_passes = 0
        self.unseen: list[str] = []
        self.engine: str | None = None

    def add(self, finding: Finding) -> bool:
        """Keep one for each bug, and tell whether it is new.

        An exact line replaces a range for the same saved tensor, and a finding replaces a warning.
        """
        group = self.findings if finding.is_certain else self.warnings
        if any(known.identity == finding.identity for known in (*self.findings, *group)):
            return False
        same_tensor = [known for known in group if known.saved and known.saved == finding.saved]
        if finding.write is None and same_tensor:
            return False
        self.warnings[:] = [known for known in self.warnings if known.identity != finding.identity]
        ranges = [known for known in same_tensor if known.write is None]
        group[:] = [known for known in group if known not in ranges] + [finding]
        return True

    def count_backward(self) -> None:
        self.backward_passes += 1

    def admit(self, blind_spot: str) -> None:
        """Note something in this run that could not be checked."""
        if blind_spot not in self.unseen:
            self.unseen.append(blind_spot)


class Sessions:
    """Those that are open. They may nest, and each hears all that the engine has to say."""

    def __init__(self) -> None:
        self.open: list[Session] = []

    def report(self, finding: Finding, passes_ago: int = 0) -> None:
        for session in self.open:
            session.add(dataclasses.replace(finding, step=max(1, session.backward_passes + 1 - passes_ago)))

    def admit(self, blind_spot: str) -> None:
        for session in self.open:
            session.admit(blind_spot)

    def admit_failure(self, what: str, error: Exception) -> None:
        """The program goes on. One reason is enough for each part of the tracer."""
        opening = f"{what}, {TRACER_FAILED}"
        for session in self.open:
            if not any(known.startswith(opening) for known in session.unseen):
                session.admit(f"{opening} ({type(error).__name__}: {one_line(str(error))[:200]})")

    def count_backward(self) -> None:
        for session in self.open[::-1]:
            session.count_backward()

    def quote_a_finding(self, message: str) -> bool:
        """DataParallel and others raise a worker's error anew, with its text inside their own."""
        errors = [finding.error for session in self.open for finding in session.findings]
        return any(error and error != message and error in message for error in errors)
