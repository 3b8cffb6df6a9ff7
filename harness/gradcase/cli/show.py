"""`gradcase show`: one case's cause, error, fix and results."""

from __future__ import annotations

import argparse
import itertools
import textwrap
from typing import Iterator

from gradcase import releases
from gradcase.cases.corpus import select_cases
from gradcase.cases.schema import Case, Device, LevelName
from gradcase.cli.browsing import add_results_argument, browse
from gradcase.observations import Place
from gradcase.results.matrix import Column, Matrix
from gradcase.text import printable
from gradcase.workspace import find_workspace


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("case", metavar="CASE|PATH")
    add_results_argument(parser)


def run(args: argparse.Namespace) -> int:
    workspace = find_workspace()
    matrix = browse(select_cases([args.case], workspace.cases), args.results, workspace)
    for case in matrix.cases:
        print(printable("\n".join(_describe(case, matrix))))
    return 0


def _describe(case: Case, matrix: Matrix) -> Iterator[str]:
    meta = case.meta
    yield f"{case.name}: {meta.title}\n\n{case.docstring}\n"
    yield _field("library", f"{meta.library} ({'the real code' if meta.code == 'real' else 'a reduction'})")
    yield _field("mechanism", meta.mechanism or "not given")
    yield _field("report", meta.report or "no public report is known")
    if meta.upstream_fix:
        yield _field("upstream fix", meta.upstream_fix)
    yield _field("source", str(case.path))
    for level in case.levels:
        yield f"\n{level} level" + (" (plain torch)" if level == "minimal" else "")
        yield from _describe_level(case, level, matrix)


def _describe_level(case: Case, name: LevelName, matrix: Matrix) -> Iterator[str]:
    level = case.levels[name]
    if level.requirements("repro"):
        yield _field("needs", str(level.requirements("repro")))
    if level.fix_is_a_release:
        yield _field("fixed with", str(level.requirements("fix")))
    yield _field("affected", matrix.affected(case, name))
    # The last is shown: the newest release on the CPU, whose lines still fit the file.
    entries = sorted(matrix.bug_entries(case, name), key=lambda e: (not e.stale, e.cell.device == "cpu"))
    bugs = [entry.cell for entry in entries]
    if bugs:
        detail = bugs[-1].details["repro"]
        yield _field("error" if detail.message else "silent", detail.message or detail.why or "")
    lines = next((cell.lines for cell in reversed(bugs) if cell.lines), None)
    if lines:
        places = {"saved at": lines.saved, "written at": lines.write}
        places.update(zip(("written after", "and before"), lines.between or ()))
        yield from (_field(label, _place(place)) for label, place in places.items() if place)
        if lines.module:
            yield _field("in module", lines.module)
    for device in ("cpu", "cuda"):
        stretches = _stretches(case, name, matrix, device)
        yield _field(f"{device} repro/fix", "\n".join(stretches))


def _stretches(case: Case, level: LevelName, matrix: Matrix, device: Device) -> Iterator[str]:
    def outcome(column: Column) -> str:
        entry = matrix.entry(case, level, column, device)
        if not entry:
            return "not-run"
        reason = f": {entry.cell.reason}" if entry.cell.reason else ""
        return f"{entry.cell.repro}/{entry.cell.fix}{' (stale)' * entry.stale}{reason}"

    for text, stretch in itertools.groupby(matrix.columns_on(device), outcome):
        yield f"{releases.span([column.label for column in stretch]):<10} {text}"


def _place(place: Place) -> str:
    return f"{place.file}:{place.line}\n  {place.source}".rstrip()


def _field(label: str, value: str) -> str:
    return f"  {label:<15}{textwrap.indent(value, ' ' * 17).lstrip()}"
