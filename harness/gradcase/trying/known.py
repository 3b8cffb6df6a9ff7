"""The corpus's cases that change at the same release as a script, with the same error."""

from __future__ import annotations

import re

from gradcase.cases.schema import Case, LevelName
from gradcase.results.matrix import Column, Matrix
from gradcase.trying.bisection import Boundary
from gradcase.trying.errors import normalise


def cases_at(boundary: Boundary, source: str, matrix: Matrix) -> list[Case]:
    """Those whose cause shares the most words and operators with the script's `source` come first."""

    def flips_alike(case: Case, level: LevelName) -> bool:
        bad = matrix.entry(case, level, Column(boundary.bad.torch))
        good = matrix.verdicts(case, level, Column(boundary.good.torch))[0]
        if not bad or bad.cell.repro != "bug" or good != "ok":
            return False
        return normalise(bad.cell.details["repro"].message or "") == normalise(boundary.bad.detail)

    alike = [case for case in matrix.cases if any(flips_alike(case, level) for level in case.levels)]
    words = _words(source)
    return sorted(alike, key=lambda case: -len(words & _words(case.docstring)))


def _words(text: str) -> set[str]:
    return set(re.findall(r"[a-z]{4,}|[-+*/]=", text.lower()))
