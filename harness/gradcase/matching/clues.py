"""What a clue is, and how much each sort counts. Whole numbers, so that the page adds up the same."""

from __future__ import annotations

from typing import Literal, NamedTuple

from msgspec import Struct

Sort = Literal["error", "case file", "operator", "versions", "tensor", "library", "line", "frames", "words"]

# The most that one sort can add, so that a deep stack of frames cannot outvote the message.
CEILINGS: dict[Sort, int] = {
    "error": 120,
    "case file": 1000,
    "operator": 30,
    "versions": 20,
    "tensor": 20,
    "library": 40,
    "line": 40,
    "frames": 45,
    "words": 40,
}


class Clue(Struct, frozen=True, order=True, array_like=True):
    sort: Sort
    label: str
    weight: int
    sought: str
    """What to look for in the squashed paste: whole words, or a regular expression."""
    is_pattern: bool = False


class Suspect(NamedTuple):
    """A case, and the clues that point to it."""

    name: str
    clues: list[Clue]
