"""What changed between two outcomes of a repro. Every report and every view of the page uses this rule."""

from __future__ import annotations

from typing import Literal, NamedTuple

from gradcase.results.verdicts import Cell

Condition = Literal["right", "raises", "silent", "wrong", "error", "crash", "timeout", "unknown"]
Move = Literal[
    "breaks", "goes-silent", "starts-raising", "fails-otherwise", "heals", "not-run", "fails", "passes"
]
CONDITIONS: dict[Condition, str] = {
    "right": "right",
    "raises": "raises the bug's error",
    "silent": "silently wrong",
    "wrong": "silently wrong in another way",
    "error": "raises another error",
    "crash": "crashes",
    "timeout": "does not end",
    "unknown": "not run",
}
QUIET: tuple[Condition, ...] = ("silent", "wrong")


class Meaning(NamedTuple):
    words: str
    heading: str
    is_change: bool = True


MOVES: dict[Move, Meaning] = {
    "breaks": Meaning("breaks", "Breaks"),
    "goes-silent": Meaning("goes silent", "Stops raising, and gives wrong numbers"),
    "starts-raising": Meaning("starts to raise", "Gave wrong numbers, and now raises"),
    "fails-otherwise": Meaning("fails otherwise", "Fails in another way"),
    "heals": Meaning("heals", "Heals"),
    "not-run": Meaning("is not known", "Not run on one or both, so not known", is_change=False),
    "fails": Meaning("fails on both", "Fails on both", is_change=False),
    "passes": Meaning("passes on both", "Passes on both", is_change=False),
}


def condition(cell: Cell | None) -> Condition:
    if not cell or cell.repro in ("n/a", "setup-failed", "not-run"):
        return "unknown"
    if cell.repro == "bug":
        return "raises" if cell.details["repro"].message else "silent"
    return "right" if cell.repro == "ok" else cell.repro


def move(before: Condition, after: Condition) -> Move:
    if "unknown" in (before, after):
        return "not-run"
    if before == after:
        return "passes" if after == "right" else "fails"
    if "right" in (before, after):
        return "heals" if after == "right" else "breaks"
    if (before in QUIET) == (after in QUIET):
        return "fails-otherwise"
    return "goes-silent" if after in QUIET else "starts-raising"


def in_words(before: Condition, after: Condition) -> str:
    """A change that involves wrong numbers says so."""
    found = move(before, after)
    mark = {"breaks": " silently" * (after in QUIET), "heals": " (was silent)" * (before in QUIET)}
    return MOVES[found].words + mark.get(found, " (silent)" * (found == "fails-otherwise" and after in QUIET))
