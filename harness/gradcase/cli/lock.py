"""`gradcase lock`: write the locks that are missing or out of date."""

from __future__ import annotations

import argparse

from gradcase.cases.schema import Device
from gradcase.cli.output import Meter
from gradcase.jobs.locking.lock import DEVICES, lock


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("cases", nargs="*", metavar="CASE|PATH", help="lock only these cases' libraries")
    parser.add_argument("--torch", default="all", help="releases, as 1.10,2.13 (default: all)")
    parser.add_argument("--device", choices=DEVICES, help="default: both")
    parser.add_argument(
        "--force", action="store_true", help="solve again: the named cases, or else everything"
    )


def run(cases: list[str], torch: str, device: Device | None, force: bool) -> int:
    meter = Meter()
    lock(cases, torch, device, force, meter)
    meter.notice("The locks are up to date.")
    return 0
