"""`gradcase envs`: list or remove the installed environments."""

from __future__ import annotations

import argparse

from rich.filesize import decimal

from gradcase.base.workspace import cache_directory
from gradcase.cli.output import Meter, make_console
from gradcase.jobs import envs
from gradcase.reports.terminal.tables import new_table


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--remove", nargs="+", metavar="NAME", help="a listed name, a release such as 1.10, or all"
    )


def run(remove: list[str] | None) -> int:
    if remove:
        envs.remove([word.lower() for words in remove for word in words.split(",")], Meter())
        return 0
    console = make_console()
    table = new_table("name", "size", "holds")
    for name, marker in envs.installed().items():
        table.add_row(
            name, *((decimal(marker.size), marker.label) if marker else ("", "half built; never used"))
        )
    console.print(table if table.rows else "No environment is installed.")
    console.out(f"{decimal(envs.disk_use())} on disk in {cache_directory()}; shared files count once.")
    return 0
