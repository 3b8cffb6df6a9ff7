"""Anomaly mode, `explain` and `fix`, scored on the exported programs. Prints Markdown.

Each case's `full` program runs on the first of PREFERRED that shows its bug.
`--minimal` takes its program that needs only torch.
"""

from __future__ import annotations

import argparse
import collections
import json
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple, Sequence

from gradcase.base.places import Place
from gradcase.base.progress import SILENT
from gradcase.cases.scripts import read_script
from gradcase.environments.choice import Choice
from gradcase.environments.pinned import PinnedReleases

PREFERRED = ("1.10.2", "2.13.0", "2.10.0", "1.9.1")
UNDER_ANOMALY_MODE = """
import runpy, sys, torch
torch.autograd.set_detect_anomaly(True)
runpy.run_path(sys.argv.pop(), run_name="__main__")
"""
FRAME = re.compile(r'File "(.*)", line (\d+), in .*\n +(.*)')


class Program(NamedTuple):
    path: Path
    torch: str
    write: Place
    kind: str


def gradcase(*words: object, cwd: Path | None = None) -> Any:
    command = [sys.executable, "-m", "gradcase", *map(str, words)]
    finished = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    if not finished.stdout:
        sys.exit(finished.stderr)
    return json.loads(finished.stdout) if "--json" in words else None


def grade(named: Sequence[Place], write: Place) -> str:
    """A library's line may have another number in the version that a release comes with."""

    def is_right(place: Place) -> bool:
        in_library = "/" in write.file.removeprefix("minimal/")
        same = place.source == write.source if in_library else place.line == write.line
        return same and place.file.endswith(write.file if in_library else Path(write.file).name)

    return "right line" if any(map(is_right, named)) else "another line" if named else "no line"


def anomaly_mode(program: Program) -> str:
    """It names the last frame outside torch, of the error and of the forward call that it adds."""
    releases = PinnedReleases.for_program(read_script(program.path), Choice(), [], [], SILENT)
    build = releases.resolve(program.torch)
    launch = releases.prepare(build, []).launch(build.overlay, {})
    command = [launch.command[0], "-c", UNDER_ANOMALY_MODE, str(program.path)]
    finished = subprocess.run(
        command, env=launch.variables, cwd=program.path.parent, capture_output=True, text=True
    )
    named = []
    for traceback in finished.stderr.split("Traceback") if finished.returncode else ():
        frames = [Place(file, int(line), source.strip()) for file, line, source in FRAME.findall(traceback)]
        named += [frame for frame in frames if "/torch/" not in frame.file][-1:]
    return grade(named, program.write)


def explain(program: Program) -> str:
    answer = gradcase(
        "explain", "--json", "--torch", program.torch, program.path.name, cwd=program.path.parent
    )
    named = [Place(**each["write"]) for each in answer["findings"] + answer["warnings"] if each["write"]]
    return grade(named, program.write)


def fix(program: Program) -> str:
    words = ["--json", "--torch", program.torch, program.path.name]
    folder, faulty = program.path.parent, program.path.read_bytes()
    answer = gradcase("fix", *words, cwd=folder)

    def is_proven(diff: str) -> bool:
        program.path.write_bytes(faulty)
        subprocess.run(["git", "apply"], input=diff.encode(), cwd=folder, check=True)
        return bool(gradcase("run", *words, cwd=folder)["cells"][0]["fix"] == "ok")

    if answer["outcome"] == "verified":
        return "verified, and proven" if is_proven(answer["diff"]) else "verified, and not proven"
    if any(each["library"] for each in answer["choices"]) or answer["library_diff"]:
        return "a patch or choices for the library"
    if choices := [each["diff"] for each in answer["choices"] if not each["workaround"]]:
        return "choices, and one is proven" if any(map(is_proven, choices)) else "choices, and none is proven"
    return "only a workaround" if answer["choices"] else str(answer["outcome"])


TOOLS = {"anomaly": anomaly_mode, "explain": explain, "fix": fix}  # `fix` rewrites the script, so it is last


def programs(folder: Path, names: Sequence[str], minimal: bool) -> list[Program]:
    gradcase("export", folder, *names)
    found = []
    for case in gradcase("list", "--json")["cases"]:
        each = case["programs"][-1 if minimal else 0]
        if not names or case["case"] in names:
            torch = next((t for t in PREFERRED if t in each["releases"]), each["releases"][-1])
            kind = "silent" if case["silent"] else "raises"
            found.append(Program(folder / each["file"], torch, Place(**each["write"]), kind))
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", default=[])
    parser.add_argument("--tools", nargs="+", choices=TOOLS, default=list(TOOLS))
    parser.add_argument("--minimal", action="store_true")
    options = parser.parse_args()
    counts: collections.Counter[tuple[str, str, str]] = collections.Counter()

    def score(program: Program) -> dict[str, str]:
        grades = {name: tool(program) for name, tool in TOOLS.items() if name in options.tools}
        print(program.path.stem, program.torch, grades, file=sys.stderr, flush=True)
        return grades

    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(2) as pool:
        chosen = programs(Path(folder), options.cases, options.minimal)
        for program, grades in zip(chosen, pool.map(score, chosen)):
            counts.update((tool, result, program.kind) for tool, result in grades.items())
    print("| tool | result | bugs that raise | silent bugs |\n| --- | --- | --: | --: |")
    for tool, result in sorted({key[:2] for key in counts}):
        print(f"| {tool} | {result} | {counts[tool, result, 'raises']} | {counts[tool, result, 'silent']} |")


if __name__ == "__main__":
    main()
