"""Tries one patch: whether it removes its finding, and whether it keeps the numbers."""

from __future__ import annotations

from pathlib import Path
from typing import Callable, Iterator, NamedTuple

from gradcase.base.places import Place
from gradcase.base.progress import Progress
from gradcase.base.text import shortened
from gradcase.jobs.fixing import meanings
from gradcase.jobs.fixing.branch import Branch
from gradcase.jobs.fixing.files import Originals
from gradcase.jobs.fixing.lines import moved
from gradcase.jobs.fixing.proposals.choosing import Proposal, Proposer
from gradcase.jobs.fixing.reference import Check
from gradcase.launch.confinement.room import Patched
from gradcase.launch.fix_runs import FixRun
from gradcase.wire.findings import Finding

MOST_TRIES = 80


class Tried(NamedTuple):
    branch: Branch
    """With the patch."""
    refusal: str | None = None
    check: Check = Check()
    run: FixRun | None = None


class Patching:
    def __init__(
        self,
        originals: Originals,
        targets: Callable[[FixRun], list[Finding]],
        progress: Progress,
        *,
        in_libraries: bool = False,
    ) -> None:
        """`targets` gives the findings of a traced run that are to be patched."""
        self._originals, self._targets, self._progress = originals, targets, progress
        self._in_libraries = in_libraries
        self._tries = 0

    @property
    def is_exhausted(self) -> bool:
        return self._tries >= MOST_TRIES

    def may_patch(self, path: Path) -> bool:
        return self._in_libraries or self._originals.users_file(path) is not None

    def tell(self, proposal: Proposal, outcome: str) -> None:
        self._progress.notice(
            shortened(f"Patch {self._tries}, in {proposal.path.name}: {outcome}", 200), "dim"
        )

    def proposals(self, branch: Branch) -> Iterator[Proposal]:
        """For its first finding."""
        reference, finding = branch.reference, branch.findings[0]

        def is_at_the_write(place: Place) -> bool:
            path, write = Path(place.file).resolve(), finding.write
            lines = moved(self._text(reference.patched, path), branch.patched.get(path), place.line)
            return bool(write and Path(write.file).resolve() == path and write.line in lines)

        is_update = any(kind == "update" and is_at_the_write(place) for place, kind in reference.leaf_writes)
        return self._proposer(branch).propose(finding, is_update, can_verify=not reference.missing)

    def removes_the_finding(self, branch: Branch, proposal: Proposal) -> bool:
        return not self._traced(branch, proposal, is_whole=False).refusal

    def attempt(self, branch: Branch, proposal: Proposal) -> Tried:
        """The whole run is traced only if a later bug could explain its numbers."""
        self._tries += 1
        is_whole = any(finding.spoils_values for finding in branch.findings)
        tried = self._checked(self._traced(branch, proposal, is_whole=is_whole))
        if tried.run and tried.check.difference and not is_whole and not tried.branch.findings:
            glance = branch.reference.trials.traced(tried.branch.patched, is_whole=False)
            if glance.is_stopped and tried.check.step > glance.passes:
                return self._checked(self._traced(branch, proposal, is_whole=True))
        return tried

    def _checked(self, tried: Tried) -> Tried:
        """While it spoils a gradient, the patched script runs as a reference too."""
        if tried.refusal:
            return tried
        branch, reference = tried.branch, tried.branch.reference
        meaning = reference.meaning if any(not each.spoils_values for each in branch.findings) else None
        if meaning and reference.missing:
            return tried
        check = branch.checked_against(reference, meaning)
        run = reference.trials.recorded(branch.patched, meaning)
        has_failed = run.failure and not reference.fails_alike(run)
        return Tried(branch, check.difference if has_failed else None, check, run)

    def _traced(self, branch: Branch, proposal: Proposal, *, is_whole: bool) -> Tried:
        patched, finding = {**branch.patched, proposal.path: proposal.content}, branch.findings[0]
        traced = branch.reference.trials.traced(patched, is_whole=is_whole)
        found, old = self._targets(traced), self._text(branch.patched, proposal.path)

        def is_same(was: Place | None, now: Place | None) -> bool:
            if not was or not now or was.file != now.file:
                return was == now
            is_patched = Path(was.file).resolve() == proposal.path
            lines = moved(old, proposal.content if is_patched else None, was.line)
            return now.line in lines or (not lines and was.source == now.source)

        def is_it(other: Finding, known: Finding) -> bool:
            roles = ("write",) if known.spoils_values else ("write", "saved")
            is_alike = known.spoils_values or (other.summary, other.module) == (known.summary, known.module)
            return is_alike and all(is_same(getattr(known, role), getattr(other, role)) for role in roles)

        # A warning for which no patch was found is not taken up again.
        left = [
            each for each in found if each.is_certain or any(is_it(each, known) for known in branch.findings)
        ]
        after = branch._replace(
            patched=patched,
            findings=left,
            fixed=(
                *branch.fixed,
                finding.with_places(lambda place: self._originals.own(place, branch.patched)),
            ),
            hides_a_write=branch.hides_a_write or proposal.meaning == meanings.OUT_OF_PLACE,
            dead_names=branch.dead_names | self._proposer(branch).dead_names(finding),
        )
        if any(is_it(each, finding) for each in found):
            return Tried(after, "the finding remains")
        is_explained = traced.blocked or any(not each.silent for each in found)
        if traced.failure and not is_explained and not branch.reference.fails_alike(traced):
            return Tried(after, f"it fails: {traced.failure}")
        return Tried(after)

    def _proposer(self, branch: Branch) -> Proposer:
        carried = [names for process in branch.reference.run.processes[:1] for names in process.carried]
        return Proposer(lambda path: self._text(branch.patched, path), self._originals.settings, carried)

    def _text(self, patched: Patched, path: Path) -> bytes | None:
        return patched.get(path) or self._originals.any_file(path)
