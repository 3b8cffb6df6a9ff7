"""The outcome of one traced stretch of a program."""

from __future__ import annotations

from gradcase.guest.tracer.findings import Finding


class Session:
    def __init__(self) -> None:
        self.findings: list[Finding] = []
        self.backward_passes = 0
        self.unseen: list[str] = []

    def knows(self, identity: object) -> bool:
        return any(finding.identity == identity for finding in self.findings)

    def add(self, finding: Finding) -> None:
        """Keep one finding for each bug. An exact line replaces a range for the same saved tensor."""
        if self.knows(finding.identity):
            return
        same_tensor = [known for known in self.findings if known.saved and known.saved == finding.saved]
        if finding.write is None and same_tensor:
            return
        ranges = [known for known in same_tensor if known.write is None]
        self.findings[:] = [known for known in self.findings if known not in ranges] + [finding]

    def count_backward(self) -> None:
        self.backward_passes += 1

    def admit(self, blind_spot: str) -> None:
        """Note something in this run that could not be checked."""
        if blind_spot not in self.unseen:
            self.unseen.append(blind_spot)
