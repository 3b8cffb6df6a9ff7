"""The corpus and single cases, for `list` and `show`."""

from __future__ import annotations

import textwrap
from typing import Any, Iterable, Iterator

from gradcase.base import releases
from gradcase.base.places import Place
from gradcase.cases.schema import Case, LevelName
from gradcase.launch.observations import Lines
from gradcase.reports import cost
from gradcase.reports.wording import (
    DEVICE_NAMES,
    KIND_MEANINGS,
    LEVEL_MEANINGS,
    affected_in_words,
    fix_in_words,
)
from gradcase.results.matrix import Entry, Matrix


def listing(matrix: Matrix, width: int) -> Iterator[str]:
    for case in matrix.cases:
        ranges = "; ".join(f"{level}: {matrix.affected(case, level)}" for level in case.levels)
        yield f"{case.name}  [{ranges}]{' (stale)' * matrix.is_stale(case)}  {case.meta.kind}"
        yield textwrap.fill(case.meta.title, width, initial_indent="    ", subsequent_indent="    ")
    yield "".join(f"\nA {kind} is {meaning}." for kind, meaning in KIND_MEANINGS.items())
    yield f"{len(matrix.cases)} cases, each with the releases that show its bug. Next: gradcase show CASE"


def brief_json(case: Case, matrix: Matrix) -> dict[str, Any]:
    return {
        "case": case.name,
        "title": case.meta.title,
        "library": case.meta.library,
        "kind": case.meta.kind,
        "affects": case.meta.affects,
        "mechanism": case.meta.mechanism,
        "silent": bool(case.meta.full.silent),
        "write": next(filter(None, (matrix.write(case, level) for level in case.levels)), None),
    }


def whole_json(case: Case, matrix: Matrix) -> dict[str, Any]:
    places = [
        (level, column, device)
        for level in case.levels
        for device in matrix.devices
        for column in matrix.columns
    ]
    entries = filter(None, (matrix.entry(case, *place) for place in places))
    return {
        **brief_json(case, matrix),
        "report": case.meta.report,
        "upstream_fix": case.meta.upstream_fix,
        "file": str(case.path),
        "description": case.docstring,
        "fix": fix_in_words(case),
        "affected": {level: matrix.affected(case, level) for level in case.levels},
        "cost": {level: list(cost.of_level(matrix, case, level)) for level in case.levels},
        "stale": matrix.is_stale(case),
        "cells": [entry.cell for entry in entries],
    }


def description(case: Case, matrix: Matrix, of_library: Iterable[str] = ()) -> Iterator[str]:
    """`of_library` are the lines about its library's releases."""
    meta = case.meta
    yield f"{case.name}: {meta.title}\n\n{case.docstring}\n"
    yield _field("library", f"{meta.library} ({'the real code' if meta.code == 'real' else 'a reduction'})")
    yield _field("kind", f"{meta.kind}: {KIND_MEANINGS[meta.kind]}")
    if meta.affects:
        yield _field("affects", meta.affects)
    yield _field("mechanism", meta.mechanism or "not given")
    yield _field("report", meta.report or "no public report is known")
    if meta.upstream_fix:
        yield _field("upstream fix", meta.upstream_fix)
    yield _field("source", str(case.path))
    yield from of_library
    for level in case.levels:
        yield f"\n{level} level: {LEVEL_MEANINGS[level]}"
        yield from _describe_level(case, level, matrix)


def _describe_level(case: Case, name: LevelName, matrix: Matrix) -> Iterator[str]:
    level = case.levels[name]
    if level.requirements("repro"):
        yield _field("needs", str(level.requirements("repro")))
    if level.fix_is_a_release:
        yield _field("fixed with", str(level.requirements("fix")))
    yield _field("affected", affected_in_words(matrix, case, name))
    bugs = [entry.cell for entry in matrix.bug_entries(case, name)]
    if bugs:
        detail = bugs[-1].details["repro"]
        yield _field("error" if detail.message else "silent", detail.message or detail.why or "")
        if detail.tracer_failure:
            yield _field("tracer failed", detail.tracer_failure)
        if (fix := bugs[-1].details["fix"]).proof:
            yield _field("proof", "\n".join([fix.proof, *(f"limit: {limit}" for limit in fix.limits)]))
    if sentences := list(cost.of_level(matrix, case, name)):
        yield _field("cost", "\n".join(textwrap.fill(sentence, 90) for sentence in sentences))
    lines = matrix.lines(case, name) or Lines()
    places = {"saved at": lines.saved, "written at": lines.write or matrix.write(case, name)}
    places.update(zip(("written after", "and before"), lines.between or ()))
    yield from (_field(label, _place(place)) for label, place in places.items() if place)
    if lines.module:
        yield _field("in module", lines.module)
    for device in DEVICE_NAMES:
        stretches = matrix.stretches(case, name, device, _outcome)
        rows = (f"{releases.ranges(labels):<10} {outcome}" for outcome, labels in stretches)
        yield _field(f"{device} repro/fix", "\n".join(rows))


def _outcome(entry: Entry | None) -> str:
    if not entry:
        return "not-run"
    reason = f": {entry.cell.reason}" if entry.cell.reason else ""
    return f"{entry.cell.repro}/{entry.cell.fix}{' (stale)' * entry.stale}{reason}"


def _place(place: Place) -> str:
    return f"{place}\n  {place.source}".rstrip()


def _field(label: str, value: str) -> str:
    return f"  {label:<15}{textwrap.indent(value, ' ' * 17).lstrip()}"
