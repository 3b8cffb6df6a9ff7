"""The clues of a whole corpus, from its declarations and its recorded failures."""

from __future__ import annotations

from collections import Counter, defaultdict
from typing import Iterable, Sequence

from msgspec.structs import replace

from gradcase.base.places import Place
from gradcase.cases.schema import Case
from gradcase.matching.clues import CEILINGS, Clue, Suspect
from gradcase.matching.code_clues import code_clues
from gradcase.matching.message_clues import message_clues
from gradcase.matching.pasted import Paste
from gradcase.results.verdicts import Cell


def gather_suspects(cases: Sequence[Case], cells: Iterable[Cell]) -> list[Suspect]:
    """In order of name, which settles ties."""
    failures = defaultdict(list)
    for cell in cells:
        if cell.repro == "bug":
            failures[cell.case].append(cell)
    found = {case.name: _clues_of(case, failures[case.name]) for case in cases}
    sharers = Counter((clue.sort, clue.sought) for clues in found.values() for clue in clues)

    def by_rarity(clue: Clue) -> Clue:
        if clue.sort not in ("frames", "words"):
            return clue
        return replace(clue, weight=max(1, clue.weight * 3 // (2 + sharers[clue.sort, clue.sought])))

    return [Suspect(name, list(map(by_rarity, clues))) for name, clues in sorted(found.items())]


def _clues_of(case: Case, failures: Sequence[Cell]) -> list[Clue]:
    cells = [cell for cell in failures if cell.level in case.levels]
    details = [cell.details["repro"] for cell in cells if "repro" in cell.details]
    places: set[Place] = {
        place for cell in cells if cell.lines for place in (cell.lines.write, cell.lines.saved) if place
    }
    signatures = {signature for level in case.levels.values() for signature in level.signatures}
    messages = {detail.message for detail in details if detail.message}
    clues = [
        *message_clues(signatures, messages),
        *code_clues(case, {detail.traceback for detail in details if detail.traceback}, places),
    ]
    # A word that torch itself prints says nothing about the program that failed.
    torch_says = Paste(" ".join(sorted(messages)))
    sorts = list(CEILINGS)
    distinct: dict[tuple[str, str], Clue] = {}
    for clue in sorted(clues, key=lambda clue: (sorts.index(clue.sort), -clue.weight, clue)):
        if clue.sought and not (clue.sort == "words" and torch_says.has_words(clue.sought)):
            distinct.setdefault((clue.sort, clue.sought), clue)
    return list(distinct.values())
