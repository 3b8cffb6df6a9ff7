"""The matrix as CSV: one row for each recorded cell."""

from __future__ import annotations

import csv
import io

from gradcase.base.text import one_line
from gradcase.reports.wording import column_id
from gradcase.results.matrix import Matrix

HEADER = "case,level,torch,device,repro,fix,stale,library,mechanism,title,reason"


def spreadsheet(matrix: Matrix) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(HEADER.split(","))
    for case in matrix.cases:
        name, *about = map(_as_text, (case.name, case.meta.library, case.meta.mechanism, case.meta.title))
        for level in case.levels:
            for device in matrix.devices:
                for column in matrix.columns:
                    if entry := matrix.entry(case, level, column, device):
                        where = [name, level, _as_text(column_id(column)), device]
                        outcome = [entry.cell.repro, entry.cell.fix, str(entry.stale).lower()]
                        writer.writerow([*where, *outcome, *about, _as_text(entry.cell.reason)])
    return text.getvalue()


def _as_text(field: str | None) -> str:
    """A spreadsheet would run a field that starts like a formula."""
    text = one_line(field or "")
    return f"'{text}" if text.startswith(("=", "+", "-", "@")) else text
