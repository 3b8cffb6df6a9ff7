"""The share of the corpus that `gradcase fix` mends. Prints Markdown.

Each case's level that needs no library becomes a script of two steps, on the first of RELEASES with its bug.
"""

from __future__ import annotations

import collections
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from gradcase.cases.corpus import load_corpus
from gradcase.cases.schema import LevelName
from gradcase.results.matrix import Column, recorded_matrix

RELEASES = ("1.10.2", "1.13.1", "2.13.0", "2.5.1", "1.9.1")


def main() -> None:
    matrix = recorded_matrix(load_corpus())
    outcomes: dict[tuple[str, str], list[str]] = collections.defaultdict(list)
    slowest = 0.0
    for case in matrix.cases:
        level: LevelName = "minimal" if case.meta.minimal else "full"
        torch = next(each for each in RELEASES if matrix.verdicts(case, level, Column(each))[0] == "bug")
        body = case.source.rpartition("# ///\n")[2].partition('if __name__ == "__main__":')[0]
        script = f"{body}\nstep = {case.function(level, 'repro')}('cpu')['step']\nstep()\nstep()\n"
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "train.py").write_text(script, encoding="utf-8")
            command = [sys.executable, "-m", "gradcase", "fix", "--json", "--torch", torch, "train.py"]
            began = time.perf_counter()
            answer = json.loads(subprocess.run(command, cwd=folder, capture_output=True).stdout)
            slowest = max(slowest, time.perf_counter() - began)
        print(case.name, answer["outcome"], answer["diff"] or answer["reason"], file=sys.stderr, flush=True)
        outcomes["silent" if case.levels[level].silent else "raises", answer["outcome"]].append(case.name)
    print("| bug | outcome | cases | which |\n| --- | --- | --: | --- |")
    for (kind, outcome), names in sorted(outcomes.items()):
        print(f"| {kind} | {outcome} | {len(names)} | {', '.join(names)} |")
    print(f"\nThe slowest took {slowest:.0f} s.")


if __name__ == "__main__":
    main()
