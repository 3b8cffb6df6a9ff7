"""The matrix as SVG. Neighbouring releases with the same outcome are drawn as one bar."""

from __future__ import annotations

from typing import Iterator, NamedTuple

from gradcase.base import releases
from gradcase.base.text import one_line
from gradcase.cases.schema import Case, Device, LevelName, Verdict
from gradcase.reports.templating import render
from gradcase.reports.wording import DEVICE_NAMES, SIGNS, UNANSWERED, main_device
from gradcase.results.matrix import Entry, Matrix

_LEFT, _TOP = 304, 62
_COLUMN_WIDTH, _ROW_HEIGHT, _CASE_GAP = 27, 13, 5
_LETTER_WIDTH = 5
_LONGEST_NAME = 40


class Bar(NamedTuple):
    x: int
    width: int
    style: str
    label: str


class Row(NamedTuple):
    y: int
    name: str
    level: LevelName
    bars: list[Bar]


def picture(matrix: Matrix) -> str:
    device = main_device(matrix)
    columns = matrix.columns_on(device)
    rows, y = [], _TOP
    for case in matrix.cases:
        name = one_line(case.name)
        name = name if len(name) <= _LONGEST_NAME else name[: _LONGEST_NAME - 1] + "…"
        for level in case.levels:
            rows.append(
                Row(y, name if level == "full" else "", level, list(_bars(matrix, case, level, device)))
            )
            y += _ROW_HEIGHT
        y += _CASE_GAP
    return render(
        "matrix.svg",
        rows=rows,
        headings=[
            (_LEFT + place * _COLUMN_WIDTH + _COLUMN_WIDTH // 2, "own" if column.own else column.label)
            for place, column in enumerate(columns)
        ],
        case_count=len(matrix.cases),
        device=DEVICE_NAMES[device],
        signs=SIGNS,
        left=_LEFT,
        top=_TOP,
        bottom=y,
        width=max(900, _LEFT + len(columns) * _COLUMN_WIDTH + 16),
    )


def _bars(matrix: Matrix, case: Case, level: LevelName, device: Device) -> Iterator[Bar]:
    def outcome(entry: Entry | None) -> tuple[Verdict, Verdict, bool]:
        return (entry.cell.repro, entry.cell.fix, entry.stale) if entry else ("not-run", "not-run", False)

    x = _LEFT
    for (repro, fix, stale), columns in matrix.stretches(case, level, device, outcome):
        width = len(columns) * _COLUMN_WIDTH
        verdicts = [repro] if fix == "ok" or (fix == repro and fix in UNANSWERED) else [repro, fix]
        label = "/".join(verdicts) + " (stale)" * stale
        if repro == "bug" and len(columns) > 4:  # the releases are far above most bars
            label += f" on {releases.ranges(columns)}"
        if len(label) * _LETTER_WIDTH > width - 4:
            label = "/".join(SIGNS[verdict] for verdict in verdicts) + "*" * stale
        style = repro if repro in ("bug", "ok") else "blank" if repro in UNANSWERED else "other"
        yield Bar(x, width, style + " stale" * stale, label)
        x += width
