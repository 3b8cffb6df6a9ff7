"""How the host's files get into a container."""

from __future__ import annotations

import atexit
import contextlib
import csv
import functools
import io
import shutil
from pathlib import Path, PurePosixPath

from gradcase.base.package import PACKAGE
from gradcase.base.scratch import scratch_folder
from gradcase.base.workspace import cache_directory

_HOST = "/host"


def visible_path(path: Path) -> str:
    """Under a folder of its own, so that no mount hides the image's files."""
    return str(PurePosixPath(_HOST, path.drive.rstrip(":"), *path.parts[1:]))


def mount_flag(path: Path, *options: str) -> str:
    row = io.StringIO()  # the engines read --mount as a CSV row
    csv.writer(row).writerow(
        ["type=bind", f"source={_source(path)}", f"target={visible_path(path)}", *options]
    )
    return f"--mount={row.getvalue().strip()}"


def _source(path: Path) -> Path:
    """On a Mac, an engine sees the home folder, but not /opt or /usr/local, where gradcase may be."""
    if path.is_relative_to(PACKAGE) and not path.is_relative_to(Path.home()):
        return _copy_of_package() / path.relative_to(PACKAGE)
    return path


@functools.lru_cache(maxsize=None)
def _copy_of_package() -> Path:
    cache_directory().mkdir(parents=True, exist_ok=True)
    atexit.register((until_exit := contextlib.ExitStack()).close)
    folder = until_exit.enter_context(scratch_folder(cache_directory()))
    unneeded = shutil.ignore_patterns("*.json", "*.html", "__pycache__")
    return Path(shutil.copytree(PACKAGE, folder / "gradcase", ignore=unneeded))
