"""Mends one finding after another, each with the first patch that keeps the script's meaning."""

from __future__ import annotations

import difflib
from pathlib import Path
from typing import Callable, Iterator, NamedTuple, Sequence

from gradcase.base.places import Place
from gradcase.base.progress import Progress
from gradcase.jobs.fixing.proposals.choosing import Proposal, Proposer
from gradcase.jobs.fixing.reference import Reference
from gradcase.launch.confinement.room import Patched
from gradcase.wire.findings import Finding

MOST_TRIES = 60


class Found(NamedTuple):
    patched: Patched
    mended: list[Finding]
    left: Finding | None
    """The finding that no patch mended."""
    refusal: str | None
    """What was wrong with the first patch for it."""
    is_last_resort: bool = False


class Search:
    def __init__(
        self,
        reference: Reference,
        original: Callable[[Path], bytes | None],
        others: Sequence[Path],
        progress: Progress,
    ) -> None:
        """`original` gives None for a file that may not be patched."""
        self._reference, self._original, self._others, self._progress = reference, original, others, progress
        self._tries = 0

    def mend(self, findings: Sequence[Finding]) -> Found:
        found = Found({}, [], None, None)
        while findings:
            finding = findings[0]
            self._reference.adopt(finding)
            refusal = None
            for proposal in self._proposals(finding, found.patched):
                patched = {**found.patched, proposal.path: proposal.content}
                self._tries += 1
                if self._tries > MOST_TRIES:
                    return found._replace(left=finding, refusal=f"{MOST_TRIES} patches were tried")
                problem, remaining = self._try(finding, proposal, found.patched, patched)
                self._progress.notice(
                    f"Patch {self._tries}, in {proposal.path.name}: {problem or 'kept'}"[:200], "dim"
                )
                if not problem:
                    found = Found(
                        patched,
                        [*found.mended, finding],
                        None,
                        None,
                        found.is_last_resort or proposal.is_last_resort,
                    )
                    findings = remaining
                    break
                refusal = refusal or problem
            else:
                return found._replace(left=finding, refusal=refusal)
        return found

    def _proposals(self, finding: Finding, patched: Patched) -> Iterator[Proposal]:
        def updates(place: Place, meaning: str) -> bool:
            path, write = Path(place.file).resolve(), finding.write
            lines = _moved(self._original(path), patched.get(path), place.line)
            return meaning == "update" and bool(
                write and Path(write.file).resolve() == path and write.line in lines
            )

        carried = [names for process in self._reference.run.processes[:1] for names in process.carried]
        proposer = Proposer(lambda path: patched.get(path) or self._original(path), self._others, carried)
        is_update = any(updates(*each) for each in self._reference.leaf_writes)
        return proposer.propose(finding, is_update, can_verify=not self._reference.missing)

    def _try(
        self, finding: Finding, proposal: Proposal, before: Patched, after: Patched
    ) -> tuple[str | None, list[Finding]]:
        """The patched script runs as a reference too, so that a bug that is still in it spoils nothing."""
        roles = ["trace"] if self._reference.missing else ["trace", "reference"]
        traced, *recorded = self._reference.side_by_side([(role, after) for role in roles])
        remaining = traced.mendable
        old = before.get(proposal.path) or self._original(proposal.path)

        def is_same(was: Place | None, now: Place | None) -> bool:
            if not was or not now or was.file != now.file:
                return was == now
            is_patched = Path(was.file).resolve() == proposal.path
            return now.line in _moved(old, proposal.content if is_patched else None, was.line)

        for other in remaining:
            if (other.summary, other.module) == (finding.summary, finding.module) and all(
                is_same(getattr(finding, role), getattr(other, role)) for role in ("write", "saved")
            ):
                return "the finding remains", remaining
        if traced.blocked:
            return self._reference.disagreement(traced), remaining
        if traced.failure and not remaining:
            return f"it fails: {traced.failure}", remaining
        return next(map(self._reference.disagreement, recorded), None), remaining


def _moved(before: bytes | None, after: bytes | None, line: int) -> range:
    """Where a line is after a patch. One that was changed may be any of those that replaced it."""
    if before is None or after is None:
        return range(line, line + 1)
    old, new = ([text.strip() for text in content.splitlines()] for content in (before, after))
    for action, old_from, old_to, new_from, new_to in difflib.SequenceMatcher(
        None, old, new, False
    ).get_opcodes():
        if old_from < line <= old_to:
            same = line + new_from - old_from
            return range(same, same + 1) if action == "equal" else range(new_from + 1, new_to + 1)
    return range(0)
