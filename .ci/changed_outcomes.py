"""Compares two results folders, and fails if an outcome has changed: changed_outcomes.py BEFORE AFTER"""

from __future__ import annotations

import sys
from pathlib import Path

from gradcase.results.files import read_folder


def outcomes(folder: Path) -> dict[str, str]:
    cells = (cell for file in read_folder(folder) for cell in file.cells)
    return {f"{c.case} ({c.level}) on {c.torch} {c.device}": f"{c.repro}/{c.fix}" for c in cells}


def main(before_folder: str, after_folder: str) -> int:
    before, after = outcomes(Path(before_folder)), outcomes(Path(after_folder))
    changes = [
        f"{cell}: {before[cell]} is now {now}" for cell, now in after.items() if before.get(cell, now) != now
    ]
    print("\n".join(changes) or f"None of {len(after)} outcomes has changed.")
    return int(bool(changes) or not after)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
