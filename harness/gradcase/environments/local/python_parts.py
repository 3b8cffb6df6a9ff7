"""Installing the Python files of a build that was compiled for another torch or Python."""

from __future__ import annotations

import shutil
import sys
import tempfile
from pathlib import Path

from gradcase.base.errors import InputError
from gradcase.base.package import PYTHON_PART_MARK
from gradcase.environments.local import pypi
from gradcase.environments.local.store import Store
from gradcase.environments.locks.schema import CondaPackage, Overlay

_COMPILED = shutil.ignore_patterns("*.so", "*.so.*", "*.pyc", "__pycache__")


def install(overlay: Overlay, folder: Path, store: Store) -> None:
    for build in overlay.conda_python_parts:
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            copy_python_files(_unpack(build, Path(scratch), store), folder)
    for wheel in overlay.pypi:
        if wheel.python_part_from:
            with tempfile.TemporaryDirectory(dir=folder) as scratch:
                version = pypi.any_patch_of(wheel.python_part_from)
                interpreter = ["--python", sys.executable, "--python-version", version]
                pypi.install([wheel], interpreter, store.uv_packages, Path(scratch))
                copy_python_files(Path(scratch), folder)


def copy_python_files(site_packages: Path, folder: Path) -> None:
    """Marks each package's metadata, from which a cell learns that it did not have the whole build."""
    shutil.copytree(site_packages, folder, ignore=_COMPILED, dirs_exist_ok=True)
    for metadata in site_packages.glob("*.*-info"):
        if metadata.is_dir():
            (folder / metadata.name / PYTHON_PART_MARK).write_text("Nothing compiled was kept.\n")


def _unpack(build: CondaPackage, prefix: Path, store: Store) -> Path:
    from gradcase.environments.local import conda  # slow to import, and most overlays do without

    if build.noarch_python:
        raise InputError(
            f"conda-forge's {build.name} {build.version} is pure Python, which `python_part` is not for.",
            "List it under `pypi`, or take it out of `python_part`.",
        )
    conda.install([build], prefix, store.conda_packages, lambda size: None)
    for site_packages in prefix.glob("lib/python*/site-packages"):
        return site_packages
    raise InputError(
        f"conda-forge's {build.name} {build.version} holds no Python package.",
        "Take it out of `python_part`, and run `gradcase lock` again.",
    )
