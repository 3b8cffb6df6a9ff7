"""What the page shows of each case's source. Making it is most of a report's work, so it is kept."""

from __future__ import annotations

from typing import Optional

import msgspec
import pygments

from gradcase.base.kept import kept
from gradcase.base.places import Place
from gradcase.cases.faulty_program import labelled_lines
from gradcase.cases.schema import Case, LevelName
from gradcase.reports.page.fix_diff import DiffLine, fix_diff


class SourceView(msgspec.Struct):
    highlighted: list[tuple[str, str]]
    fix_diffs: dict[LevelName, list[DiffLine]]
    labelled_writes: dict[LevelName, Optional[Place]]


def source_view(case: Case) -> SourceView:
    inputs = (pygments.__version__, case.path.name, case.digest)
    return kept(f"source of {case.name}", inputs, SourceView, lambda: _view(case))


def _view(case: Case) -> SourceView:
    from gradcase.reports.page.highlight import highlight  # slow to import

    return SourceView(
        highlight(case.source),
        {level: fix_diff(case, level) for level in case.levels},
        {level: next(iter(labelled_lines(case, level)), None) for level in case.levels},
    )
