"""Torch release numbers. Builds call themselves `1.9.0.post2` or `1.10.0a0`; only the numbers count."""

from __future__ import annotations

import functools
import itertools
import re
from typing import Container, Sequence

from gradcase.base.errors import InputError, suggest

RANGE_PATTERN = r"^\s*(>=|<)\s*\d+(\.\d+){0,2}\s*(,\s*(>=|<)\s*\d+(\.\d+){0,2}\s*)*$"


@functools.lru_cache(maxsize=None)
def numeric(version: str) -> tuple[int, ...]:
    found = re.search(r"(\d+)(?:\.(\d+))?(?:\.(\d+))?", version)
    return tuple(int(part or 0) for part in found.groups()) if found else (0, 0, 0)


@functools.lru_cache(maxsize=None)
def minor(version: str) -> str:
    return "{}.{}".format(*numeric(version))


def ranges(labels: Sequence[str], chosen: Container[str] | None = None) -> str:
    """The `chosen` of these releases, or all of them, as ranges. A range never spans a gap."""
    stretches = itertools.groupby(labels, lambda label: chosen is None or label in chosen)
    unbroken = [list(stretch) for is_chosen, stretch in stretches if is_chosen]
    return ", ".join("–".join(dict.fromkeys((each[0], each[-1]))) for each in unbroken)


def in_range(version: str, bounds: str) -> bool:
    """`bounds` fits RANGE_PATTERN, as `>=1.10,<2.1` does."""
    release = numeric(version)
    return all((release >= numeric(bound)) == (">=" in bound) for bound in bounds.split(","))


def select(typed: str, available: Sequence[str]) -> list[str]:
    """The releases that a `--torch` value names, oldest first."""
    chosen: set[str] = set()
    for word in re.split(r"[,\s]+", typed.strip(", ").lower()):
        word = word.lstrip("v")
        named = [release for release in available if word in ("all", release, minor(release))]
        if not named:
            raise InputError(f"There is no pinned torch release {word!r}.", _next_step(word, available))
        chosen.update(named)
    return sorted(chosen, key=numeric)


def nearest(version: str, available: Sequence[str]) -> str:
    """The newest of `available` whose minor release is not past `version`, or else the oldest."""
    ordered = sorted(available, key=numeric)
    earlier = [release for release in ordered if numeric(release)[:2] <= numeric(version)[:2]]
    return earlier[-1] if earlier else ordered[0]


def _next_step(word: str, available: Sequence[str]) -> str:
    if word[:1].isdigit() and available:
        return f"The nearest is {nearest(word, available)}. For any other build, use --python."
    return suggest(word, ["all", *map(minor, available)])
