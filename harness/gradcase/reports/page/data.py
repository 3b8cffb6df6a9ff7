"""What the page's scripts are given. This is no public format: the JSON results and the CSV are."""

from __future__ import annotations

import functools
from typing import Any, Iterator

import msgspec

from gradcase.base import releases
from gradcase.cases.schema import Case, Device, LevelName
from gradcase.matching import pasted
from gradcase.matching.clues import CEILINGS
from gradcase.matching.mechanisms import GUESSES, MOST_MECHANISMS
from gradcase.matching.ranking import HEAD_START, MOST_LABELS, MOST_LOOK_ALIKES
from gradcase.matching.suspects import gather_suspects
from gradcase.reports import cost
from gradcase.reports.changes import changes_by_release, flips
from gradcase.reports.page.library_data import library_data
from gradcase.reports.page.pool import Pool
from gradcase.reports.page.source_views import SourceView, source_view
from gradcase.reports.wording import (
    DEVICE_NAMES,
    KIND_MEANINGS,
    LEVEL_MEANINGS,
    MATCH_WORDS,
    MISSING_PARTS,
    SIGNS,
    UNANSWERED,
    affected_in_words,
    column_id,
    coverage_in_words,
    fix_in_words,
    main_device,
    silent_in_words,
)
from gradcase.results.matrix import Entry, Matrix
from gradcase.results.moves import CONDITIONS, MOVES, QUIET, condition, move
from gradcase.results.proof import PROOFS
from gradcase.results.recorded_ranges import RecordedRanges
from gradcase.results.verdicts import MEANINGS, Cell, Detail


def page_data(matrix: Matrix, ranges: RecordedRanges) -> dict[str, Any]:
    pool = Pool()
    return {
        "columns": {device: list(_columns(matrix, device)) for device in DEVICE_NAMES},
        "deviceNames": DEVICE_NAMES,
        "coverage": {device: coverage_in_words(matrix, device) for device in DEVICE_NAMES},
        "conditions": CONDITIONS,
        "quiet": QUIET,
        "moves": {name: meaning._asdict() for name, meaning in MOVES.items()},
        "moveBetween": {
            before: {after: move(before, after) for after in CONDITIONS} for before in CONDITIONS
        },
        "libraries": library_data(matrix.cases, ranges, pool),
        "mainDevice": main_device(matrix),
        "meanings": MEANINGS,
        "kindMeanings": KIND_MEANINGS,
        "levelMeanings": LEVEL_MEANINGS,
        "proofs": PROOFS,
        "signs": SIGNS,
        "unanswered": UNANSWERED,
        "cases": [_case(matrix, case, source_view(case), pool) for case in matrix.cases],
        "pool": pool.values,
        "changes": {device: list(_changes(matrix, device)) for device in DEVICE_NAMES},
        "ranking": {
            "suspects": [  # a silent bug has no error to be found by
                suspect
                for suspect in gather_suspects(matrix.cases, _failures(matrix))
                if any(clue.sort == "error" for clue in suspect.clues)
            ],
            "ceilings": CEILINGS,
            "guesses": [guess._asdict() for guess in GUESSES],
            "patterns": pasted.PATTERNS,
            "kinds": pasted.KIND_PATTERNS,
            "lengths": {"before": pasted.BEFORE, "after": pasted.AFTER, "message": pasted.MESSAGE_LENGTH},
            "signs": pasted.SIGNS,
            "words": MATCH_WORDS,
            "missingParts": MISSING_PARTS,
            "headStart": HEAD_START,
            "mostMechanisms": MOST_MECHANISMS,
            "mostLookAlikes": MOST_LOOK_ALIKES,
            "mostLabels": MOST_LABELS,
        },
    }


def _columns(matrix: Matrix, device: Device) -> Iterator[dict[str, Any]]:
    recorded = matrix.recorded_columns(device)
    for column in matrix.columns_on(device):
        yield {
            "id": column_id(column),
            "label": column.label,
            "heading": releases.minor(column.torch) + " own" * column.own,  # it has to fit above a cell
            "isOwn": column.own,
            "wasRun": column in recorded,
        }


def _case(matrix: Matrix, case: Case, view: SourceView, pool: Pool) -> dict[str, Any]:
    return {
        "name": case.name,
        "title": case.meta.title,
        "library": case.meta.library,
        "kind": case.meta.kind,
        "mechanism": case.meta.mechanism,
        "isReduction": case.meta.code == "reduction",
        "report": case.meta.report,
        "upstreamFix": case.meta.upstream_fix,
        "docstring": case.docstring,
        "fixInWords": fix_in_words(case),
        "file": f"cases/{case.path.name}",
        "source": view.highlighted,
        "levels": [_level(matrix, case, level, view, pool) for level in case.levels],
    }


def _level(matrix: Matrix, case: Case, level: LevelName, view: SourceView, pool: Pool) -> dict[str, Any]:
    def on(device: Device) -> dict[str, Any]:
        entries = (matrix.entry(case, level, column, device) for column in matrix.columns_on(device))
        found = flips(matrix, case, level, device)
        return {
            "affected": affected_in_words(matrix, case, level, device),
            "silentOn": silent_in_words(matrix, case, level, device),
            "flips": {column_id(flip.after): (flip.move, flip.words) for flip in found},
            "cells": [entry and _cell(matrix, case, entry, pool) for entry in entries],
        }

    return {
        "name": level,
        "silent": case.levels[level].silent,
        "fixIsARelease": case.levels[level].fix_is_a_release,
        "cost": list(cost.of_level(matrix, case, level)),
        "write": view.labelled_writes[level] or matrix.found_write(case, level),
        "fixDiff": view.fix_diffs[level],
        "devices": {device: on(device) for device in matrix.devices},
    }


def _cell(matrix: Matrix, case: Case, entry: Entry, pool: Pool) -> tuple[int, int, str]:
    cell = entry.cell
    outcome = {
        "repro": cell.repro,
        "fix": cell.fix,
        "condition": condition(cell),
        "stale": entry.stale,
        "declared": cell.expected if cell.was_run and not cell.as_declared else None,
        "reason": cell.reason,
        "lines": pool.add(cell.lines),
        "details": {
            side: pool.add_made(detail, functools.partial(_detail, detail, pool))
            for side, detail in cell.details.items()
        },
    }
    return pool.add(outcome), pool.add(entry.provenance), matrix.rerun_command(case, entry)


def _detail(detail: Detail, pool: Pool) -> dict[str, Any]:
    return {
        **msgspec.to_builtins(detail),
        "message": pool.add(detail.message),
        "memory": detail.memory and pool.add(cost.of_memory(detail.memory)),
        "traceback": [pool.add(line) for line in (detail.traceback or "").splitlines()],
    }


def _changes(matrix: Matrix, device: Device) -> Iterator[dict[str, Any]]:
    for column, changes in changes_by_release(matrix, device).items():
        listed = [{**change._asdict(), "case": change.case.name} for change in changes]
        yield {"torch": column_id(column), "changes": listed}


def _failures(matrix: Matrix) -> Iterator[Cell]:
    for case in matrix.cases:
        for level in case.levels:
            yield from (entry.cell for entry in matrix.bug_entries(case, level))
