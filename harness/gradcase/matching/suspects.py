"""The clues of a whole corpus, from its declarations and its recorded failures."""

from __future__ import annotations

from collections import Counter, defaultdict
from typing import Iterable, Sequence

from msgspec.structs import replace

from gradcase.base.kept import kept
from gradcase.base.places import Place
from gradcase.cases.schema import Case
from gradcase.matching import evidence
from gradcase.matching.clues import CEILINGS, Clue, Probe, Suspect
from gradcase.matching.code_clues import code_clues, name_clues
from gradcase.matching.message_clues import readings
from gradcase.matching.pasted import Paste
from gradcase.results.verdicts import Cell


def gather_suspects(cases: Sequence[Case], cells: Iterable[Cell]) -> list[Suspect]:
    """In the order that settles equal scores: the patterns that need no library, and then by name."""
    failures = defaultdict(list)
    for cell in cells:
        if cell.repro == "bug":
            failures[cell.case].append(cell)
    ordered = sorted(cases, key=lambda case: (case.meta.library != "torch", case.name))
    suspects = [_suspect(case, failures[case.name]) for case in ordered]
    sharers = Counter((clue.sort, clue.probe) for suspect in suspects for clue in suspect.clues)

    def by_rarity(clue: Clue) -> Clue:
        if clue.sort not in ("frames", "words"):
            return clue
        return replace(clue, weight=max(1, clue.weight * 3 // (2 + sharers[clue.sort, clue.probe])))

    return [suspect._replace(clues=list(map(by_rarity, suspect.clues))) for suspect in suspects]


def _suspect(case: Case, failures: Sequence[Cell]) -> Suspect:
    cells = [cell for cell in failures if cell.level in case.levels]
    details = [cell.details["repro"] for cell in cells if "repro" in cell.details]
    places: set[Place] = {
        place for cell in cells if cell.lines for place in (cell.lines.write, cell.lines.saved) if place
    }
    if (write := case.meta.full.write) and write.file:
        places.add(Place(write.file, write.line or 0, write.source))
    messages = {detail.message for detail in details if detail.message}
    tracebacks = {detail.traceback for detail in details if detail.traceback}
    inputs = (case.digest, sorted(messages), sorted(tracebacks), sorted(map(repr, places)))
    return kept(f"clues of {case.name}", inputs, Suspect, lambda: _read(case, messages, tracebacks, places))


def _read(case: Case, messages: set[str], tracebacks: set[str], places: set[Place]) -> Suspect:
    signatures = {signature for level in case.levels.values() for signature in level.signatures}
    read = set(map(tuple, readings(signatures, messages)))
    names = list(name_clues(case))
    clues = [*(clue for reading in read for clue in reading), *names, *code_clues(case, tracebacks, places)]
    # A word that torch itself prints says nothing about the program that failed.
    torch_says = Paste(" ".join(sorted(messages)))
    sorts = list(CEILINGS)
    distinct: dict[tuple[str, Probe], Clue] = {}
    for clue in sorted(clues, key=lambda clue: (sorts.index(clue.sort), -clue.weight, clue)):
        if clue.probe.sought and not (clue.sort == "words" and torch_says.has_words(clue.probe.sought)):
            distinct.setdefault((clue.sort, clue.probe), clue)
    return Suspect(
        case.name,
        case.meta.mechanism,
        list(distinct.values()),
        _distinct(
            each for reading in read for each in evidence.at_its_code(case, reading, tracebacks, places)
        ),
        _distinct(
            each for reading in read for each in evidence.by_name(case, reading, [n.probe for n in names])
        ),
    )


def _distinct(lists: Iterable[list[Probe]]) -> list[list[Probe]]:
    return [list(each) for each in sorted(set(map(tuple, lists)))]
