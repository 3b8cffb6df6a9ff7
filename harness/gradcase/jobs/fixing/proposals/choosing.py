"""Which patches to try for a finding. Those that may change its meaning come first."""

from __future__ import annotations

import functools
import re
from pathlib import Path
from typing import Callable, Iterable, Iterator, NamedTuple, Optional, Sequence

import libcst as cst

from gradcase.base.places import Place
from gradcase.jobs.fixing import meanings
from gradcase.jobs.fixing.proposals import (
    configuration,
    copies,
    detaching,
    flow,
    intent,
    settings,
    step_order,
    writes,
)
from gradcase.jobs.fixing.proposals.source import Changes, Source, called, inside
from gradcase.wire.findings import Finding

_REFUSED_VIEWS = ("multi-output-view", "no-grad-view")
Patch = Callable[..., Iterator[Changes]]


class Proposal(NamedTuple):
    path: Path
    content: bytes
    meaning: str = meanings.AS_WRITTEN
    """What it stands for if its numbers are not those of the script as written."""
    is_overruled: bool = False
    """The program's structure rules that meaning out."""
    is_for_one_call: bool = False
    """It may keep the numbers where the same meaning for every caller does not."""
    needs: Optional[Proposal] = None
    """It is worth a run only if this one removes the finding."""


def is_about_an_update(finding: Finding) -> bool:
    return finding.mechanism == "step-before-backward" and not finding.spoils_values


class Proposer:
    def __init__(
        self, read: Callable[[Path], bytes | None], others: Sequence[Path], carried: Sequence[Sequence[str]]
    ) -> None:
        """`read` gives a file as patched so far. `others` may hold settings."""
        self._read, self._others, self._carried = read, others, carried

    def propose(self, finding: Finding, updates_a_leaf: bool, *, can_verify: bool) -> Iterator[Proposal]:
        seen = set()
        for proposal in self._all(finding, updates_a_leaf, can_verify):
            if proposal[:3] not in seen and proposal.content != self._read(proposal.path):
                seen.add(proposal[:3])
                yield proposal

    def dead_names(self, finding: Finding) -> set[str]:
        """The variables that the write's callers hand to it, and never read again."""
        calls = [each for place in finding.callers for each in self._statements(place)]
        given = [(source, call, name) for source, call in calls for name in flow.reads(source, call)]
        return {name for *_, name in given} - {each[2] for each in given if intent.is_read_later(*each)}

    def _all(self, finding: Finding, updates_a_leaf: bool, can_verify: bool) -> Iterator[Proposal]:
        mechanism, write = finding.mechanism, finding.write
        if finding.spoils_values:
            yield from self._of_values(finding)
            return
        if updates_a_leaf or (not can_verify and mechanism == "leaf" and finding.parameter):
            yield from () if updates_a_leaf else self._as_a_value(finding)
            hidden = (*self._at(write, writes.without_grad), *self._at(finding.caller, writes.without_grad))
            yield from _meaning(meanings.AS_WRITTEN if updates_a_leaf else meanings.LASTING, hidden)
            return
        if mechanism == "recurrent-state":
            yield from self._at(finding.needed, detaching.of_state, self._carried)
            return
        if not can_verify:  # a copy of what is saved cannot change the meaning
            yield from self._of_the_save(finding)
        if is_about_an_update(finding):
            yield from self._of_the_update(finding)
        elif mechanism == "ddp-buffer":
            yield from self._anywhere(finding, settings.no_broadcast)
        elif mechanism == "inference-tensor":
            yield from self._anywhere(finding, settings.no_grad_for_inference)
            yield from self._as_a_value(finding)
        else:
            yield from self._of_the_write(finding, can_verify)
        yield from self._of_the_save(finding)
        for saved in (finding.saved, finding.clues.get("saved by")):
            yield from _meaning(meanings.WORKAROUND, self._at(saved, copies.of_everything_saved))

    def _of_the_write(self, finding: Finding, can_verify: bool) -> Iterator[Proposal]:
        write = finding.write
        if finding.mechanism in _REFUSED_VIEWS:
            yield from self._at(write, writes.by_indexing)
        yield from self._as_a_value(finding)
        if finding.mechanism == "leaf":
            yield from self._at(write, writes.under_a_new_name)
        if not can_verify:  # what follows may simply drop the write
            return
        if (
            finding.caller or finding.inside or not finding.saved
        ):  # the write is to an argument, or to what a call returned
            yield from self._for_this_call(finding, finding.caller or write)
        if not finding.saved:
            yield from self._at(finding.origin, copies.of_result)
            yield from self._at(write, copies.of_operands, self._written(write))

    def _as_a_value(self, finding: Finding) -> Iterator[Proposal]:
        write = finding.write
        is_a_layer = finding.inside and "built" in finding.clues
        copied = list(self._at(write, writes.through_a_copy)) if is_a_layer else []
        yield from _meaning(meanings.OUT_OF_PLACE, copied)
        flags = _meaning(meanings.OUT_OF_PLACE, self._flags_off(finding))
        yield from (each._replace(is_overruled=bool(copied)) for each in flags)
        yield from self._overruled(finding, self._at(write, writes.out_of_place))
        yield from self._at(write, writes.as_list_and_stack) if not finding.spoils_values else ()
        yield from self._overruled(finding, self._at(write, writes.copy_first))

    def _for_this_call(self, finding: Finding, call: Place | None) -> Iterator[Proposal]:
        proposals = self._overruled(finding, self._at(call, copies.of_operands, ()))
        return (each._replace(is_for_one_call=True) for each in proposals)

    def _overruled(self, finding: Finding, proposals: Iterable[Proposal]) -> Iterator[Proposal]:
        is_overruled = any(intent.is_for_others(*each) for each in self._statements(finding.write))
        return (each._replace(meaning=meanings.OUT_OF_PLACE, is_overruled=is_overruled) for each in proposals)

    def _flags_off(self, finding: Finding) -> Iterator[Proposal]:
        """Where the flag was set: on the line that built the layer, or else in a configuration."""
        built = finding.clues.get("built") or (finding.write if finding.inside else None)
        source = built and self._source(Path(built.file))
        if not built or not source:
            return
        path, flags = Path(built.file), settings.flags_at(source, built.line)
        is_literal = any(source.code(flag) == "True" for flag in flags)
        if not is_literal and (flags or finding.module):
            keys = {name.value for flag in flags for name in inside(flag, cst.Name)[-1:]}
            keys |= {text.raw_value for flag in flags for text in inside(flag, cst.SimpleString)}
            layer = re.search(r"([a-z]+)\d*_\(", finding.inside.source if finding.inside else "")
            for other in dict.fromkeys([*self._others, path.resolve()]):
                for content in configuration.flags_off(
                    self._read(other) or b"", keys, layer[1] if layer else ""
                ):
                    yield Proposal(other, content)
        yield from self._in(path, settings.inplace_off, built.line)
        if finding.clues.get("built by", built) != built:
            yield from self._at(finding.clues["built by"], settings.every_flag_off)
        if "built" in finding.clues:
            yield from self._in(path, settings.inplace_off, None)
        elif finding.module:  # a layer that was copied from another
            yield from self._anywhere(finding, settings.inplace_off, None)

    def _of_the_save(self, finding: Finding) -> Iterator[Proposal]:
        for saved in dict.fromkeys((finding.saved, finding.clues.get("saved by"))):
            if finding.mechanism == "saved-output":
                yield from self._at(saved, copies.of_result)
                yield from self._at(saved, copies.of_inner_results)
            if not is_about_an_update(finding) or not finding.parameter:
                yield from self._at(saved, copies.of_operands, self._written(finding.write))
        if finding.mechanism == "aliasing":
            yield from self._at(finding.saved, copies.of_result)

    def _of_the_update(self, finding: Finding) -> Iterator[Proposal]:
        passes = self._backward_lines(finding)
        for path, backward, _ in passes:
            apart = list(self._in(path, step_order.to_own_parameters, backward))
            for kept_apart in apart[-1:] or (None,):
                for each in self._in(path, detaching.of_an_input, backward, False):
                    yield each._replace(meaning=meanings.DETACHED, needs=kept_apart)
            yield from _meaning(
                meanings.OWN_PARAMETERS, self._in(path, step_order.to_own_parameters, backward)
            )
        for path, backward, update in passes:
            if (source := self._source(path)) and step_order.is_its_own_update(source, backward, update):
                yield from _meaning(meanings.CUT, self._in(path, detaching.of_an_input, backward, True))
        for name, patch in (
            (meanings.NEW_WEIGHTS, step_order.forward_again),
            (meanings.STEP_LAST, step_order.update_last),
            (meanings.OLD_WEIGHTS, step_order.backward_first),
        ):
            for path, backward, update in passes:
                yield from _meaning(name, self._in(path, patch, backward, update))

    def _backward_lines(
        self, finding: Finding
    ) -> list[tuple[Path, cst.SimpleStatementLine, cst.SimpleStatementLine | None]]:
        """The line that runs the failing pass and that of the update, in one function if they share one."""
        needed = finding.needed
        helpers = [flow.scope_of(*each) for each in self._statements(needed)]
        names = {each.name.value for each in helpers if isinstance(each, cst.FunctionDef)}
        for place in dict.fromkeys(filter(None, (finding.write, finding.caller, *finding.callers))):
            for source, statement in self._statements(place):
                scope, update = flow.scope_of(source, statement), source.whole_line(statement)
                own = [
                    each
                    for each in inside(scope, cst.SimpleStatementLine)
                    if flow.scope_of(source, each) is scope
                ]
                if scope in helpers:
                    lines = [line for line in own if needed and source.covers(line, needed.line)]
                else:
                    lines = [line for line in own if names & set(map(called, inside(line, cst.Call)))]
                later = [line for line in lines if source.line_of(line) > place.line]
                repeated = [line for line in lines if flow.loops_around(source, line)]
                if lines := (later or repeated)[:2]:
                    return [(Path(place.file), line, update) for line in lines]
        return [
            (Path(needed.file), whole, None)
            for source, statement in self._statements(needed)
            if needed and (whole := source.whole_line(statement))
        ]

    def _of_values(self, finding: Finding) -> Iterator[Proposal]:
        """No run shows what was meant, so each of these is a choice."""
        write = finding.write
        if finding.mechanism == "lost-write":
            for patch in (writes.keeping_the_result, writes.adding_every_term, writes.out_of_place):
                yield from _meaning(meanings.KEPT_WRITE, self._at(write, patch))
            return
        yield from self._as_a_value(finding)
        if finding.mechanism == "overlapping-memory":
            yield from _meaning(meanings.OUT_OF_PLACE, self._at(write, copies.of_the_source))
        if finding.saved:
            yield from _meaning(meanings.KEPT_COPY, self._at(finding.saved, copies.of_what_is_kept))
        elif finding.caller:
            yield from self._for_this_call(finding, finding.caller)

    def _written(self, write: Place | None) -> list[str]:
        return [
            source.code(each)
            for source, statement in self._statements(write)
            for each in writes.written_tensors(source, statement)
        ]

    def _statements(self, place: Place | None) -> list[tuple[Source, cst.BaseSmallStatement]]:
        source = place and self._source(Path(place.file))
        return [(source, each) for each in source.statements_at(place.line)] if place and source else []

    def _at(self, place: Place | None, patch: Patch, *details: object) -> Iterator[Proposal]:
        for _, statement in self._statements(place):
            assert place
            yield from self._in(Path(place.file), patch, statement, *details)

    def _anywhere(self, finding: Finding, patch: Patch, *details: object) -> Iterator[Proposal]:
        places = (finding.origin, finding.write, finding.caller, finding.saved, finding.needed)
        code = (path for path in self._others if path.suffix == ".py")
        for path in dict.fromkeys([*(Path(place.file) for place in places if place), *code]):
            yield from self._in(path, patch, *details)

    def _in(self, path: Path, patch: Patch, *details: object) -> Iterator[Proposal]:
        if source := self._source(path):
            try:
                for changes in patch(source, *details):
                    yield Proposal(path.resolve(), source.edited(changes))
            except (cst.ParserSyntaxError, cst.CSTValidationError):  # the patch does not fit this line's form
                return

    def _source(self, path: Path) -> Source | None:
        content = self._read(path.resolve())
        return None if content is None else _parsed(content)


def _meaning(name: str, proposals: Iterable[Proposal]) -> Iterator[Proposal]:
    return (each._replace(meaning=name) for each in proposals)


@functools.lru_cache(maxsize=64)
def _parsed(content: bytes) -> Source | None:
    try:
        return Source(content)
    except cst.ParserSyntaxError:
        return None
