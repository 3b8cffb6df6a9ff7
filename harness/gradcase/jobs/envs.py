"""`gradcase envs`: the installed environments."""

from __future__ import annotations

import os
import shutil

from gradcase.base.errors import InputError, suggest
from gradcase.base.progress import Progress
from gradcase.base.workspace import cache_directory
from gradcase.environments.local.store import Marker, Store, tools_store


def installed() -> dict[str, Marker | None]:
    """None for one that is half built."""
    store = Store(cache_directory())
    return {name: store.marker(name) for name in store.names()}


def remove(words: list[str], progress: Progress) -> None:
    store = Store(cache_directory())
    installed = store.names()
    chosen: dict[str, None] = {}
    for word in words:
        named = [
            n for n in installed if word in ("all", n) or n.startswith((f"torch-{word}.", f"torch-{word}-"))
        ]
        if not named and word != "all":
            raise InputError(
                f"No installed environment is called {word!r}.", suggest(word, ["all", *installed])
            )
        chosen.update(dict.fromkeys(named))
    for name in chosen:
        progress.notice(f"Removed {name}" if store.remove(name) else f"Kept {name}: another run is using it")
    store.sweep_packages()
    if "all" in words:
        for name in (tools := tools_store()).names():
            tools.remove(name)
        for folder in ("cells", "sources", "resolved", "tries", "slurm", "packages/repodata"):
            shutil.rmtree(store.root / folder, ignore_errors=True)


def disk_use() -> int:
    statuses = (
        os.lstat(os.path.join(parent, name))
        for parent, _, files in os.walk(cache_directory())
        for name in files
    )
    return sum({status.st_ino: status.st_size for status in statuses}.values())
