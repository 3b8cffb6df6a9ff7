"""Which patches to try for a finding, the smallest and most natural first."""

from __future__ import annotations

import functools
from pathlib import Path
from typing import Callable, Iterator, NamedTuple, Sequence

import libcst as cst

from gradcase.base.places import Place
from gradcase.jobs.fixing.proposals import copies, settings, training, writes
from gradcase.jobs.fixing.proposals.source import Changes, Source
from gradcase.wire.findings import Finding

_REFUSED_VIEWS = ("multi-output-view", "no-grad-view")


class Proposal(NamedTuple):
    path: Path
    content: bytes
    is_last_resort: bool


class Proposer:
    def __init__(
        self, read: Callable[[Path], bytes | None], others: Sequence[Path], carried: Sequence[Sequence[str]]
    ) -> None:
        """`read` gives a file as patched so far, or None if it must stay. `others` may hold settings."""
        self._read, self._others, self._carried = read, others, carried

    def propose(self, finding: Finding, updates_a_leaf: bool, *, can_verify: bool) -> Iterator[Proposal]:
        seen = set()
        for proposal in self._all(finding, updates_a_leaf, can_verify):
            if proposal[:2] not in seen and proposal.content != self._read(proposal.path):
                seen.add(proposal[:2])
                yield proposal

    def _all(self, finding: Finding, updates_a_leaf: bool, can_verify: bool) -> Iterator[Proposal]:
        mechanism, write, clues = finding.mechanism, finding.write, finding.clues
        saved_by = clues.get("saved by")
        if not can_verify and finding.saved and mechanism in ("saved-output", "saved-input"):
            # A copy of what is saved cannot change the meaning, as the out-of-place form can.
            yield from self._at(finding.saved, copies.of_result) if mechanism == "saved-output" else ()
            yield from self._at(finding.saved, copies.of_operands, self._written(write))
        if updates_a_leaf or (not can_verify and mechanism == "leaf" and finding.parameter):
            yield from self._at(write, writes.without_grad)
            yield from self._at(finding.caller, writes.without_grad)
            return
        if mechanism == "recurrent-state":
            yield from self._at(finding.needed, training.detach_state, self._carried)
            return
        if mechanism == "step-before-backward":
            for step in (write, finding.caller) if finding.needed else ():
                yield from self._at(
                    step, training.step_after_backward, finding.needed and finding.needed.line
                )
        elif mechanism == "ddp-buffer":
            yield from self._anywhere(finding, settings.no_broadcast)
        elif mechanism == "inference-tensor":
            yield from self._anywhere(finding, settings.no_grad_for_inference)
            yield from self._at(write, writes.out_of_place)
            yield from self._at(write, writes.copy_first)
        else:
            yield from self._of_the_write(finding, can_verify)
        written = self._written(write)
        for saved in dict.fromkeys((finding.saved, saved_by)):
            if mechanism == "saved-output":
                yield from self._at(saved, copies.of_result)
            elif mechanism != "step-before-backward" or not finding.parameter:
                yield from self._at(saved, copies.of_operands, written)
        if mechanism == "aliasing":
            yield from self._at(finding.saved, copies.of_result)
        for proposal in (
            *self._at(finding.saved, copies.of_everything_saved),
            *self._at(saved_by, copies.of_everything_saved),
        ):
            yield proposal._replace(is_last_resort=True)

    def _of_the_write(self, finding: Finding, can_verify: bool) -> Iterator[Proposal]:
        write, built = finding.write, finding.clues.get("built")
        if built:
            yield from self._in(Path(built.file), settings.inplace_off, built.line)
            if finding.clues["built by"] != built:
                yield from self._at(finding.clues["built by"], settings.every_flag_off)
            yield from self._in(Path(built.file), settings.inplace_off, None)
        elif write and finding.inside:  # a function's flag, or a layer that was copied from another
            yield from self._in(Path(write.file), settings.inplace_off, write.line)
            yield from self._anywhere(finding, settings.inplace_off, None) if finding.module else ()
        if finding.mechanism in _REFUSED_VIEWS:
            yield from self._at(write, writes.by_indexing)
        for patch in (writes.out_of_place, writes.as_list_and_stack, writes.copy_first):
            yield from self._at(write, patch)
        if finding.mechanism == "leaf":
            yield from self._at(write, writes.under_a_new_name)
        if not can_verify:  # what follows may simply drop the write
            return
        if finding.caller or not finding.saved:  # the write is to an argument, or to what a call returned
            yield from self._at(finding.caller or write, copies.of_operands, ())
        if not finding.saved:
            yield from self._at(finding.origin, copies.of_result)
            yield from self._at(write, copies.of_operands, self._written(write))

    def _written(self, write: Place | None) -> list[str]:
        source = write and self._source(Path(write.file))
        if not write or not source:
            return []
        return [
            source.code(each)
            for line in source.statements_at(write.line)
            for each in writes.written_tensors(source, line)
        ]

    def _at(
        self, place: Place | None, patch: Callable[..., Iterator[Changes]], *details: object
    ) -> Iterator[Proposal]:
        if place and (source := self._source(Path(place.file))):
            for statement in source.statements_at(place.line):
                yield from self._in(Path(place.file), patch, statement, *details)

    def _anywhere(
        self, finding: Finding, patch: Callable[..., Iterator[Changes]], *details: object
    ) -> Iterator[Proposal]:
        places = (finding.origin, finding.write, finding.caller, finding.saved, finding.needed)
        for path in dict.fromkeys([*(Path(place.file) for place in places if place), *self._others]):
            yield from self._in(path, patch, *details)

    def _in(
        self, path: Path, patch: Callable[..., Iterator[Changes]], *details: object
    ) -> Iterator[Proposal]:
        if source := self._source(path):
            try:
                for changes in patch(source, *details):
                    yield Proposal(path.resolve(), source.edited(changes), is_last_resort=False)
            except (cst.ParserSyntaxError, cst.CSTValidationError):  # the patch does not fit this line's form
                return

    def _source(self, path: Path) -> Source | None:
        content = self._read(path.resolve())
        return None if content is None else _parsed(content)


@functools.lru_cache(maxsize=16)
def _parsed(content: bytes) -> Source | None:
    try:
        return Source(content)
    except cst.ParserSyntaxError:
        return None
