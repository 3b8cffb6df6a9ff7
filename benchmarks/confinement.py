"""What the confinement adds to a run's start, and what it copies, in a project of 100,000 files and 10 GB."""

from __future__ import annotations

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

from gradcase.base.progress import SILENT
from gradcase.environments.choice import Choice
from gradcase.environments.own import OwnEnvironment
from gradcase.launch.confinement.runs import Confinement, Log
from gradcase.launch.program import Program
from gradcase.launch.script import instrument_for
from gradcase.wire.orders import Limits
from gradcase.wire.plan import Plan

FOLDERS, FILES_IN_EACH, FILE_BYTES, REPEATS = 1000, 100, 100_000, 7
SCRIPT = "import time; print(time.time()); open('data/7/7').read(); open('last.pt', 'w').write('x' * 1000)"


def make_project(folder: Path) -> None:
    for number in range(FOLDERS):
        (folder / "data" / str(number)).mkdir(parents=True)
        for name in range(FILES_IN_EACH):
            (folder / "data" / str(number) / str(name)).write_bytes(b"x" * FILE_BYTES)
    (folder / "train.py").write_text(SCRIPT)
    os.sync()


def plain_start() -> float:
    began = time.time()
    return float(subprocess.check_output([sys.executable, "-c", SCRIPT.rpartition(";")[0]])) - began


def confined_start(confinement: Confinement) -> tuple[float, float, int]:
    """Seconds until the script's first line and until all is cleared, and the bytes in its room."""
    began = time.time()
    with confinement.room(OwnEnvironment(sys.executable), {}) as room:
        instrument = instrument_for(Plan(room.surroundings()))
        log = Log(confinement.scratch / "log", Limits())
        confinement.run(room, None, room.program.words(room), instrument, log, None)
        paths = (Path(parent, name) for parent, _, names in os.walk(room.booking.root) for name in names)
        copied = sum(path.stat().st_size for path in paths if not path.is_symlink())
    return float(log.path.read_text()) - began, time.time() - began, copied


def main() -> None:
    plain = statistics.median(plain_start() for _ in range(REPEATS))
    print("| method | choosing it, once | added to each start | a whole empty run | bytes stored |")
    print("| --- | --: | --: | --: | --: |")
    for method in ("overlay", "landlock"):
        began = time.time()
        with mock.patch.dict(os.environ, GRADCASE_CONFINEMENT=method):
            confinement = Confinement(Program("train.py", [], is_module=False), Choice(), SILENT)
        choosing = time.time() - began
        with confinement:
            start, whole, copied = map(
                statistics.median, zip(*(confined_start(confinement) for _ in range(REPEATS)))
            )
        print(
            f"| {method} | {choosing:.2f} s | {start - plain:.2f} s | {whole:.2f} s | {copied:,} |",
            flush=True,
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as project:
        make_project(Path(project))
        os.chdir(project)
        main()
