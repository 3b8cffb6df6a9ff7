"""A bubblewrap that can make overlays: the system's, or else conda-forge's in the cache."""

from __future__ import annotations

import os
import platform
import re
import shutil
import stat
import subprocess
from pathlib import Path

from gradcase.base import releases
from gradcase.base.errors import SetupError
from gradcase.base.progress import Progress
from gradcase.environments.local.store import Store, tools_store
from gradcase.environments.locks.schema import CondaPackage

_OLDEST = (0, 11)
_PACKAGES = [
    CondaPackage(name, version, build, "linux-64", f"{name}-{version}-{build}.conda", sha256, size)
    for name, version, build, size, sha256 in (
        (
            "bubblewrap",
            "0.11.1",
            "h008f793_0",
            51188,
            "63cba44b69dc6c5685d393b9a9354c775519f9dc5cbf3429e1c5a31350479133",
        ),
        (
            "libcap",
            "2.77",
            "hd0affe5_1",
            124432,
            "37c41b1024d0c75da76822e3c079aabaf121618a32fe05e53a897b35a88008fc",
        ),
    )
]


def find_bubblewrap(progress: Progress) -> str:
    if (found := shutil.which("bwrap")) and _can_overlay(found):
        return found
    if platform.machine() != "x86_64":
        raise SetupError("bubblewrap 0.11 or newer is not installed.", "Install it.")
    return str(_install(tools_store(), progress) / "bin" / "bwrap")


def _can_overlay(program: str) -> bool:
    version = re.search(rb"\d+\.\d+", subprocess.run([program, "--version"], capture_output=True).stdout)
    is_setuid = os.stat(program).st_mode & stat.S_ISUID
    return bool(version and releases.numeric(version[0].decode()) >= _OLDEST and not is_setuid)


def _install(store: Store, progress: Progress) -> Path:
    label = f"bubblewrap {_PACKAGES[0].version}"

    def build(prefix: Path) -> None:
        from gradcase.environments.local import conda  # slow to import

        progress.notice(f"Fetching {label} from conda-forge, to keep the script from your files.", "dim")
        conda.install(_PACKAGES, prefix, store.conda_packages, lambda size: None)

    return store.ensure(label.replace(" ", "-"), label, [package.file for package in _PACKAGES], build)
