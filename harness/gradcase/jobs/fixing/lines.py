"""Follows a line from a file to its patched form, and back."""

from __future__ import annotations

import difflib
import functools
from typing import Sequence


def moved(before: bytes | None, after: bytes | None, line: int) -> range:
    """Where a line is after a patch. One that was changed may be any of those that replaced it."""
    if before is None or after is None:
        return range(line, line + 1)
    for action, old_from, old_to, new_from, new_to in _opcodes(before, after):
        if old_from < line <= old_to:
            same = line + new_from - old_from
            return range(same, same + 1) if action == "equal" else range(new_from + 1, new_to + 1)
    return range(0)


def origin(before: bytes, after: bytes, line: int) -> int:
    """The line that a patched one stands for: the same one, or the most like it of those that left."""
    old, text = _stripped(before), _stripped(after)[line - 1]
    gone: list[int] = []
    for action, old_from, old_to, new_from, new_to in _opcodes(before, after):
        if action != "equal":
            gone += range(old_from, old_to)
        elif new_from < line <= new_to:
            return line + old_from - new_from
    same = [at for at, each in enumerate(old) if each == text]
    candidates = [at for at in same if at in gone] or same or gone or range(len(old))
    return 1 + max(
        candidates, key=lambda at: (difflib.SequenceMatcher(None, old[at], text).ratio(), -abs(at + 1 - line))
    )


@functools.lru_cache(maxsize=16)  # every place of every finding asks about the same two files
def _opcodes(before: bytes, after: bytes) -> Sequence[tuple[str, int, int, int, int]]:
    return difflib.SequenceMatcher(None, _stripped(before), _stripped(after), autojunk=False).get_opcodes()


def _stripped(content: bytes) -> list[bytes]:
    return [text.strip() for text in content.splitlines()]
