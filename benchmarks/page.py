"""How fast the matrix page is with 500 cases. Prints a Markdown table, and fails if a budget is missed.

The cases are renamed copies of the corpus, with its recorded cells on every pinned release.
"""

from __future__ import annotations

import itertools
import shutil
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import Iterator

import msgspec
from msgspec.structs import replace
from playwright.sync_api import Browser, sync_playwright

from gradcase import releases
from gradcase.cases.corpus import load_corpus
from gradcase.cases.schema import Case
from gradcase.locks.folder import LockFolder
from gradcase.reports.publish import write_reports
from gradcase.results.files import ResultsFile, read_folder
from gradcase.results.matrix import Matrix
from gradcase.verdicts import Cell
from gradcase.workspace import Workspace, find_workspace

CASES = 500
RUNS = 5
OPENING = "open the page, until the grid is painted"
BUDGETS_MS = {OPENING: 2000, "filter": 100}
# A task that is queued from a frame's callback runs once that frame has been laid out and painted.
PAINTED = "new Promise((done) => requestAnimationFrame(() => setTimeout(() => done(performance.now()))))"
SET_FIELD = f"""async ([selector, value]) => {{
  const field = document.querySelector(selector);
  const start = performance.now();
  field[field.type === "checkbox" ? "checked" : "value"] = value;
  field.dispatchEvent(new Event("input", {{ bubbles: true }}));
  return (await {PAINTED}) - start;
}}"""
FILTERS: dict[str, tuple[str, str | bool]] = {
    "filter by text": ("[name=q]", "relu"),
    "filter by library": ("[name=library]", "torch"),
    "filter to cases that change": ("[name=changing]", True),
}


def large_matrix(workspace: Workspace) -> Matrix:
    locks = LockFolder(workspace.locks)
    recorded = [file for file in read_folder(workspace.shipped_results) if file.device == "cpu"]
    cells: dict[tuple[str, str], dict[str, Cell]] = {}
    for cell in (cell for file in recorded for cell in file.cells):
        cells.setdefault((cell.case, cell.level), {})[cell.torch] = cell
    originals = [case for case in load_corpus() if all((case.name, level) in cells for level in case.levels)]
    if not originals:
        sys.exit("There are no recorded results to copy. Run `nox -s cases` first.")
    names = {f"{case.name}_{number}": case for number, case in zip(range(CASES), itertools.cycle(originals))}

    def cells_on(torch: str) -> Iterator[Cell]:
        for name, case in names.items():
            for level in case.levels:
                row = cells[case.name, level]
                nearest = replace(row[releases.nearest(torch, list(row))], torch=torch)
                renamed = msgspec.json.encode(nearest).replace(case.name.encode(), name.encode())
                yield msgspec.json.decode(renamed, type=Cell)

    files = [
        ResultsFile(1, torch, "cpu", recorded[0].provenance, list(cells_on(torch)))
        for torch in locks.columns().columns
    ]
    return Matrix([renamed_case(case, name) for name, case in names.items()], files, locks)


def renamed_case(case: Case, name: str) -> Case:
    return replace(case, name=name, path=case.path.with_name(f"{name}.py"))


def one_visit(browser: Browser, address: str, paste: str) -> Iterator[tuple[str, float]]:
    page = browser.new_page(viewport={"width": 1440, "height": 900})
    page.goto(address)
    yield OPENING, page.evaluate(PAINTED)
    for action, (selector, value) in FILTERS.items():
        yield action, page.evaluate(SET_FIELD, [selector, value])
        yield "filter cleared", page.evaluate(SET_FIELD, [selector, ""])
    page.click("#tabs a[href='#view=search']")
    yield "rank a pasted traceback", page.evaluate(SET_FIELD, ["#error", paste])
    page.close()


def main() -> int:
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        sys.exit("This benchmark needs a browser: install chromium.")
    workspace = find_workspace()
    matrix = large_matrix(workspace)
    failures = (
        entry.cell.details["repro"] for case in matrix.cases for entry in matrix.bug_entries(case, "full")
    )
    paste = next(detail.traceback for detail in failures if detail.traceback)
    timings: dict[str, list[float]] = {}
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        started = time.perf_counter()
        write_reports(matrix, Path(folder), workspace)
        timings["write the four reports (once)"] = [(time.perf_counter() - started) * 1000]
        index = Path(folder, "index.html")
        megabytes = index.stat().st_size / 1e6
        browser = playwright.chromium.launch(executable_path=chromium)
        for _ in range(RUNS):
            for action, milliseconds in one_visit(browser, index.as_uri(), paste):
                timings.setdefault(action, []).append(milliseconds)
    size = f"{CASES} cases by {len(matrix.columns)} releases ({megabytes:.1f} MB)"
    print(f"| {size} | median | slowest | budget |")
    print("| --- | --: | --: | --: |")
    missed = False
    for action, times in timings.items():
        budget = next((limit for start, limit in BUDGETS_MS.items() if action.startswith(start)), None)
        median = statistics.median(times)
        missed |= budget is not None and median > budget
        print(f"| {action} | {median:.0f} ms | {max(times):.0f} ms | {f'{budget} ms' if budget else ''} |")
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
