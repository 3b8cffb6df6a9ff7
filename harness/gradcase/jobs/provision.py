"""Run inside an image build: installs a column and its overlays with the local backend's own code."""

from __future__ import annotations

import shutil
import sys
from pathlib import Path

import msgspec

from gradcase.base.errors import GradcaseError
from gradcase.environments.local.backend import LocalBackend
from gradcase.environments.local.store import Store
from gradcase.environments.locks.schema import ColumnLock, Overlay
from gradcase.launch.smoke import smoke_test


def provision(locked: Path, root: Path) -> None:
    column, overlays = msgspec.json.decode(locked.read_bytes(), type=tuple[ColumnLock, list[Overlay]])
    store = Store(root)
    environment = LocalBackend(store).prepare(column)
    for overlay in overlays:
        environment.launch(overlay, {})
    # Besides checking the image, this writes torch's bytecode, which a container's user may not.
    smoke_test(environment, None, column.id)
    shutil.rmtree(root / "packages")


if __name__ == "__main__":
    try:
        provision(*map(Path, sys.argv[1:]))
    except GradcaseError as error:
        sys.exit(str(error))
