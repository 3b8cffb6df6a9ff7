"""`gradcase envs`: list or remove the installed environments."""

from __future__ import annotations

import argparse
import os
import shutil
from pathlib import Path

from rich.filesize import decimal

from gradcase.cli.output import make_console, notice
from gradcase.environments.store import Store
from gradcase.errors import InputError, suggest
from gradcase.reports.terminal import new_table
from gradcase.workspace import cache_directory


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--remove", nargs="+", metavar="NAME", help="a listed name, a release such as 1.10, or all"
    )


def run(args: argparse.Namespace) -> int:
    store = Store(cache_directory())
    if args.remove:
        _remove(store, [word.lower() for words in args.remove for word in words.split(",")])
        return 0
    console = make_console()
    table = new_table("name", "size", "holds")
    for name in store.names():
        marker = store.marker(name)
        table.add_row(
            name, *((decimal(marker.size), marker.label) if marker else ("", "half built; never used"))
        )
    console.print(table if table.rows else "No environment is installed.")
    console.print(
        f"{decimal(_disk_use(store.root))} on disk in {store.root}; shared files count once.", soft_wrap=True
    )
    return 0


def _remove(store: Store, words: list[str]) -> None:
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
        notice(f"Removed {name}" if store.remove(name) else f"Kept {name}: another run is using it")
    store.sweep_packages()
    if "all" in words:
        for folder in ("cells", "resolved", "tries", "slurm", "packages/repodata"):
            shutil.rmtree(store.root / folder, ignore_errors=True)


def _disk_use(root: Path) -> int:
    statuses = (os.lstat(os.path.join(parent, name)) for parent, _, files in os.walk(root) for name in files)
    return sum({status.st_ino: status.st_size for status in statuses}.values())
