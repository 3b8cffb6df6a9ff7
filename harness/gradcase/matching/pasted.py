"""A pasted error, reduced to what survives pasting. The page's ranking.js does the same."""

from __future__ import annotations

import itertools
import re

MAX_LENGTH = 1_000_000

# The page is given both patterns, so they keep to what Python and JavaScript read alike.
NOISE = "|".join(
    [
        r"\x1b\[[0-9;]{0,24}[A-Za-z]",  # colours
        r"(?:\\u001b|\\x1b|\\033)?\[[0-9;]{1,24}m",  # colours whose escape was spelt out or lost
        r"\x00",
        r"\[(?:rank|default)[0-9]{1,6}\]",
        r"[0-9]{4}-[0-9]{2}-[0-9]{2}[T ][0-9:.,]{8,18}Z?",
        r"\b(?:DEBUG|INFO|WARNING|ERROR|CRITICAL)\b",
        r"E {3}|\bE ",  # pytest
    ]
)
# Commas stay, since they tell how many dimensions a tensor has.
WORD = r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[0-9]+|,"


def squash(text: str) -> str:
    """Without case, spaces or punctuation, a line reads the same wherever it was wrapped or joined."""
    return re.sub(r"[^A-Za-z0-9,]+", "", text).lower()


class Paste:
    def __init__(self, text: str) -> None:
        words = re.findall(WORD, re.sub(NOISE, "", text, flags=re.ASCII))
        self.squashed = "".join(words).lower()
        self._word_edges = {0, *itertools.accumulate(map(len, words))}

    def has_words(self, squashed: str) -> bool:
        """Whole words only: `shap` is not in `shape`."""
        start = self.squashed.find(squashed)
        while start >= 0:
            if start in self._word_edges and start + len(squashed) in self._word_edges:
                return True
            start = self.squashed.find(squashed, start + 1)
        return False
