"""The times of fixes, as `nox -s bench -- fixes` records them beside the results."""

from __future__ import annotations

from pathlib import Path
from typing import List, Sequence

from msgspec import Struct

from gradcase.base import storage
from gradcase.cases.schema import Device

FILE = "timings.json"


class Variant(Struct, frozen=True):
    name: str
    seconds: List[float]
    """One for each round."""


class Timing(Struct, frozen=True):
    case: str
    device: Device
    torch: str
    hardware: str
    workload: str
    variants: List[Variant]
    """The first is the faulty code, and the second its fix."""


class _File(Struct):
    format: int
    timings: List[Timing]


def read_timings(folder: Path) -> list[Timing]:
    return storage.read_document(folder / FILE, _File).timings if (folder / FILE).exists() else []


def record_timings(folder: Path, new: Sequence[Timing]) -> None:
    merged = {(timing.case, timing.device): timing for timing in (*read_timings(folder), *new)}
    storage.write_document(folder / FILE, _File(storage.FORMAT, [merged[key] for key in sorted(merged)]))
