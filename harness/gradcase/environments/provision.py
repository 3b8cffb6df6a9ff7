"""Run inside an image build: installs a column and its overlays with the local backend's own code."""

from __future__ import annotations

import shutil
import subprocess
import sys
from pathlib import Path

import msgspec

from gradcase.environments.local import LocalBackend
from gradcase.environments.store import Store
from gradcase.errors import GradcaseError
from gradcase.locks.schema import ColumnLock, Overlay
from gradcase.workspace import PACKAGE


def provision(locked: Path, root: Path) -> None:
    column, overlays = msgspec.json.decode(locked.read_bytes(), type=tuple[ColumnLock, list[Overlay]])
    store = Store(root)
    environment = LocalBackend(store).prepare(column)
    for overlay in overlays:
        environment.launch(overlay, {})
    # Besides checking the image, this writes torch's bytecode, which a container's user may not.
    launch = environment.launch(None, {})
    smoke = [*launch.command, str(PACKAGE / "worker" / "smoke.py")]
    subprocess.run(smoke, env=launch.variables, stdout=subprocess.DEVNULL, check=True)
    shutil.rmtree(root / "packages")


if __name__ == "__main__":
    try:
        provision(*map(Path, sys.argv[1:]))
    except GradcaseError as error:
        sys.exit(str(error))
