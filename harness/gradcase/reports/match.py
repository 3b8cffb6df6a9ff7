"""Ranking the cases that fit an error. page_source/ranking.js does the same in the page."""

from __future__ import annotations

import functools
import itertools
import re
from typing import Iterable, NamedTuple, Sequence

from gradcase.cases.corpus import load_corpus
from gradcase.cases.schema import Case
from gradcase.reports.clues import CEILINGS
from gradcase.reports.pasted import MAX_LENGTH, Paste
from gradcase.reports.suspects import gather_suspects
from gradcase.results.files import read_folder
from gradcase.verdicts import Cell
from gradcase.workspace import find_workspace

MOST_MATCHES = 10
MOST_LABELS = 4


class Match(NamedTuple):
    case: Case
    score: int
    reasons: list[str]


class Matcher:
    def __init__(self, cases: Sequence[Case], cells: Iterable[Cell]) -> None:
        self._cases = {case.name: case for case in cases}
        self._suspects = gather_suspects(cases, cells)

    def rank(self, error_text: str) -> list[Match]:
        """Best first: the cases with the same kind of error and at least half of the best score."""
        paste = Paste(error_text[-MAX_LENGTH:])

        @functools.lru_cache(maxsize=None)
        def holds(sought: str, is_pattern: bool) -> bool:
            return bool(re.search(sought, paste.squashed)) if is_pattern else paste.has_words(sought)

        matches = []
        for name, clues in self._suspects:
            if not any(clue.sort == "error" and holds(clue.sought, clue.is_pattern) for clue in clues):
                continue
            score, reasons = 0, []
            held = (clue for clue in clues if holds(clue.sought, clue.is_pattern))
            for sort, group in itertools.groupby(held, lambda clue: clue.sort):
                weights = {clue.label: clue.weight for clue in group}
                score += min(CEILINGS[sort], sum(weights.values()))
                reasons.append(f"{sort}: {', '.join(list(weights)[:MOST_LABELS])}")
            matches.append(Match(self._cases[name], score, reasons))
        matches.sort(key=lambda match: -match.score)
        return [match for match in matches[:MOST_MATCHES] if 2 * match.score >= matches[0].score]


def rank_cases(error_text: str) -> list[Match]:
    """The corpus's cases that fit, best first. Of a text over the size limit, the end is read."""
    recorded = read_folder(find_workspace().shipped_results)
    return Matcher(load_corpus(), (cell for file in recorded for cell in file.cells)).rank(error_text)
