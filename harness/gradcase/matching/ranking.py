"""Ranking the cases that fit an error. reports/page/source/ranking.js does the same in the page."""

from __future__ import annotations

import functools
import itertools
import re
from typing import Collection, Iterable, NamedTuple, Sequence

from gradcase.base.workspace import find_workspace
from gradcase.cases.corpus import load_corpus
from gradcase.cases.schema import Case
from gradcase.matching.clues import CEILINGS
from gradcase.matching.pasted import MAX_LENGTH, Paste
from gradcase.matching.suspects import gather_suspects
from gradcase.results.files import read_folder
from gradcase.results.verdicts import Cell

MOST_MATCHES = 10
MOST_LABELS = 4


class Match(NamedTuple):
    case: Case
    score: int
    reasons: list[str]


class Matcher:
    def __init__(self, cases: Sequence[Case], cells: Iterable[Cell]) -> None:
        self.cases = {case.name: case for case in cases}
        self._suspects = gather_suspects(cases, cells)

    def rank(self, text: str, among: Collection[str] | None = None) -> list[Match]:
        """Best first. Of a text over the size limit, the end is read.

        All the cases named in `among`, or else those with the text's kind of error and half the best score.
        """
        paste = Paste(text[-MAX_LENGTH:])

        @functools.lru_cache(maxsize=None)
        def holds(sought: str, is_pattern: bool) -> bool:
            return bool(re.search(sought, paste.squashed)) if is_pattern else paste.has_words(sought)

        matches = []
        for name, clues in self._suspects:
            has_error = any(clue.sort == "error" and holds(clue.sought, clue.is_pattern) for clue in clues)
            if not (has_error if among is None else name in among):
                continue
            score, reasons = 0, []
            held = (clue for clue in clues if holds(clue.sought, clue.is_pattern))
            for sort, group in itertools.groupby(held, lambda clue: clue.sort):
                weights = {clue.label: clue.weight for clue in group}
                score += min(CEILINGS[sort], sum(weights.values()))
                reasons.append(f"{sort}: {', '.join(list(weights)[:MOST_LABELS])}")
            matches.append(Match(self.cases[name], score, reasons))
        matches.sort(key=lambda match: -match.score)
        if among is not None:
            return matches
        return [match for match in matches[:MOST_MATCHES] if 2 * match.score >= matches[0].score]


def corpus_matcher() -> Matcher:
    recorded = read_folder(find_workspace().shipped_results)
    return Matcher(load_corpus(), (cell for file in recorded for cell in file.cells))
