"""The cases of the corpus that change at the same release as a user's program, and in the same way."""

from __future__ import annotations

import re
from collections import Counter

from gradcase.base.torch_errors import normalise
from gradcase.cases.schema import Case, LevelName
from gradcase.jobs.trying.answer import Boundary
from gradcase.matching.ranking import corpus_matcher
from gradcase.results.matrix import Column, Matrix, recorded_matrix

_COMMON_IN = 0.1  # of the cases


def cases_at(boundary: Boundary, source: str) -> list[Case]:
    matcher = corpus_matcher()
    matrix = recorded_matrix(list(matcher.cases.values()))
    fits = _fails_alike if boundary.bad.failed else _changes_numbers_alike
    alike = [
        case.name
        for case in matrix.cases
        if any(fits(matrix, case, level, boundary, source) for level in case.levels)
    ]
    error = boundary.bad.error
    return [match.case for match in matcher.rank(source + (error.traceback if error else ""), alike)]


def _fails_alike(matrix: Matrix, case: Case, level: LevelName, boundary: Boundary, source: str) -> bool:
    bad = matrix.entry(case, level, Column(boundary.bad.torch))
    good = matrix.verdicts(case, level, Column(boundary.good.torch))[0]
    if not bad or bad.cell.repro != "bug" or good != "ok":
        return False
    return normalise(bad.cell.details["repro"].message or "") == normalise(boundary.bad.detail)


def _changes_numbers_alike(
    matrix: Matrix, case: Case, level: LevelName, boundary: Boundary, source: str
) -> bool:
    """A silent bug that comes or goes there. Much changes in one release, so the code must be alike too."""
    verdicts = {matrix.verdicts(case, level, Column(run.torch))[0] for run in boundary[:2]}
    if not case.levels[level].silent or verdicts != {"bug", "ok"}:
        return False
    titled = {word for word in _names(case.meta.title) & _used(case.source) if len(word) > 3}
    users = Counter(word for each in matrix.cases for word in _used(each.source))
    rare = {word for word in titled if users[word] < _COMMON_IN * len(matrix.cases)}
    return bool(rare) and rare <= _used(source)


def _names(text: str) -> set[str]:
    return set(re.findall(r"\w+", text))


def _used(source: str) -> set[str]:
    """The attributes that the code calls."""
    return set(re.findall(r"\.(\w+)\(", source))
