"""The commands that people wait for, and how planning and reporting grow with the corpus."""

from __future__ import annotations

import argparse
import json
import os
import shutil
import statistics
import tempfile
import venv
from pathlib import Path
from typing import Callable
from unittest import mock

from measuring import ROOT, Measurement, measure

from gradcase.cases.corpus import load_corpus
from gradcase.environments.locks.folder import LockFolder
from gradcase.environments.plan import plan_column
from gradcase.jobs.running.cell_cache import CellCache
from gradcase.results.files import read_file, results_files, results_path

REPEATS = 5
PLAIN_CASE = "threedetr_dropout"


def median(
    *words: str | Path, cwd: Path = ROOT, before: Callable[[], None] = lambda: None, exits_with: int = 0
) -> Measurement:
    runs = []
    for _ in range(REPEATS):
        before()
        runs.append(measure(*words, cwd=cwd, exits_with=exits_with))
    return max(runs, key=lambda run: run.peak_megabytes)._replace(
        seconds=statistics.median(r.seconds for r in runs)
    )


def copy_checkout(folder: Path, times: int) -> Path:
    """With each case, and its recorded cells, `times` over."""
    for part in ("cases", "locks", "results"):
        shutil.copytree(ROOT / part, folder / part)
    for copy in range(1, times):
        for case in (ROOT / "cases").glob("[!_]*.py"):
            shutil.copy(case, folder / "cases" / f"{case.stem}_{copy}.py")
    for path in results_files(folder / "results"):
        recorded = json.loads(path.read_bytes())
        cells = list(recorded["cells"])
        recorded["cells"] += [
            {**cell, "case": f"{cell['case']}_{copy}"} for copy in range(1, times) for cell in cells
        ]
        path.write_text(json.dumps(recorded))
    return folder


def fill_with_recorded_cells(cache: Path, checkout: Path, torch: str) -> None:
    """As if they had run on this machine, which would take 50 GB of environments."""
    cells, locks = CellCache(cache, "local"), LockFolder(checkout / "locks")
    cases = load_corpus(checkout / "cases")
    for release in locks.releases(torch):
        recorded = read_file(results_path(checkout / "results", release, "cpu", own=False))
        assert recorded
        known = {(cell.case, cell.level): cell for cell in recorded.cells}
        column = plan_column(cases, locks.column(release, "cpu"), "cpu", locks)
        for plan in column.cells:
            cells.put(column, plan, known[plan.case.name, plan.level], recorded.provenance)


def environment_of(folder: Path, count: int) -> Path:
    """Metadata alone, which is all that `audit` reads: the corpus's libraries, and others up to `count`."""
    venv.create(folder, symlinks=True)
    versions = {"torch": "2.5.1", "torchvision": "0.20.1"}
    for path in (ROOT / "results" / "libraries").glob("*.json"):
        releases = json.loads(path.read_bytes())["releases"]
        versions[path.stem] = releases[len(releases) // 2]
    versions.update({f"other{number}": "1.0" for number in range(count - len(versions))})
    for name, version in versions.items():
        info = next(folder.glob("lib/*/site-packages")) / f"{name.replace('-', '_')}-{version}.dist-info"
        info.mkdir()
        (info / "METADATA").write_text(f"Name: {name}\nVersion: {version}\n\n{'A description. ' * 1000}")
    return folder


def main(torch: str, scratch: Path) -> None:
    def row(label: str, measured: Measurement) -> None:
        print(f"| {label} | {measured.seconds:.2f} | {measured.peak_megabytes:.0f} |", flush=True)

    print("| command | seconds | peak MB |\n| --- | --- | --- |")
    for words in (["--help"], ["list"], ["show", PLAIN_CASE]):
        row(f"`gradcase {' '.join(words)}`", median(*words))

    environment = environment_of(scratch / "environment", 300)
    row("`gradcase audit`, 300 packages", median("audit", "--python", environment, exits_with=1))

    small, large = copy_checkout(scratch / "small", 1), copy_checkout(scratch / "large", 10)
    fill_with_recorded_cells(scratch / "cache", small, torch)
    with mock.patch.dict(os.environ, GRADCASE_CACHE=str(scratch / "cache")):
        row(f"`gradcase run --torch {torch}`, nothing changed", median("run", "--torch", torch, cwd=small))

    def edit() -> None:
        with (small / "cases" / f"{PLAIN_CASE}.py").open("a") as case:
            case.write("# edited\n")

    row("one edited plain-torch case, four columns", median("run", PLAIN_CASE, cwd=small, before=edit))

    # `list` plans every cell, to tell which are stale.
    for command in ("list", "report"):
        row(f"`gradcase {command}`, the corpus", median(command, cwd=small))
        row(f"`gradcase {command}`, ten times the cases", median(command, cwd=large))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--torch", default="all")
    with tempfile.TemporaryDirectory() as folder:
        main(parser.parse_args().torch, Path(folder))
