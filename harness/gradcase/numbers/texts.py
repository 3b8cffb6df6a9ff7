"""What two runs printed, logged and wrote to files, lined up number by number."""

from __future__ import annotations

import collections
import math
import re
from typing import Iterator, Mapping, NamedTuple

from gradcase.base.text import plain_text, shortened
from gradcase.numbers.gaps import TEXT, Gap, Key, in_the_order_of
from gradcase.wire.numbers import LOGGED, PRINTED
from gradcase.wire.record import RESULT, Sketch

_DIGITS = r"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_NUMBER = re.compile(rf"(?<![\w.])[-+]?(?:{_DIGITS}|nan|inf|NaN|Infinity)(?![\w.]*\w)")
# What tells of the machine, the moment or the source, and not of the computation.
_INCIDENTAL = re.compile(
    r"\d+:\d\d(?::\d\d)?(?:[.,]\d+)?|\d{4}[-/]\d\d[-/]\d\d|\b\d+\.\d+\.\d+\S*|\b0x[0-9a-f]+"
    r"|\.py\W{1,8}(?:line )?\d+"
    rf"|{_DIGITS} ?(?:[mµun]?s|secs?|seconds?|mins?|minutes?|\w+/s|s/\w+|[KMG]i?B)\b"
    r"|,?\s*(?:grad_fn=<[^>]*>|requires_grad=True|\w*(?i:in_?place)\w*\W{1,4}(?i:true|false))"
)
_LONGEST_NAME = 70


class _Line(NamedTuple):
    text: str
    numbers: list[str]


def line_up_texts(new: Mapping[str, str], old: Mapping[str, str], step: int) -> Iterator[Gap]:
    """Each line is known by its words. A warning may come and go, so a logged line is never lone."""
    for source in {**old, **new}:
        if new.get(source) == old.get(source):
            continue
        ours, theirs = (_lines(texts.get(source, "")) for texts in (new, old))
        verb = source if source in (PRINTED, LOGGED) else f"written to {source}"
        for words, right in theirs.items():
            found = in_the_order_of(ours.get(words, []), right, _are_alike)
            if len(found) == len(right):
                name = f"number {verb} in {shortened(words, _LONGEST_NAME)!r}"
                for turn, lines in enumerate(zip(found, right)):
                    yield from _of_line(Key(step, RESULT, name, TEXT, turn), *lines)
            elif source != LOGGED:
                key = Key(step, RESULT, f"line {verb}, {shortened(words, _LONGEST_NAME)!r},", TEXT)
                how = f"comes {len(found)} times, and came {len(right)} times" if found else "is missing"
                yield Gap(key, None, None, math.inf, 1, is_plain=True, is_lone=True, how=how)
        extra = sum(map(len, ours.values())) - sum(map(len, theirs.values()))
        if extra > 0 and source == PRINTED:
            key = Key(step, RESULT, "printed text", TEXT)
            yield Gap(
                key, None, None, math.inf, 1, is_plain=True, is_lone=True, how=f"has {extra} more lines"
            )


def column_of(key: Key) -> tuple[str, str]:
    """The numbers at one place in lines of the same words. If one does not repeat, none counts."""
    return key.name, key.moment


def _lines(text: str) -> dict[str, list[_Line]]:
    lines = collections.defaultdict(list)
    for line in plain_text(text).splitlines():
        steady = _INCIDENTAL.sub("", line)
        words = re.sub(r"\s*#\s*", "#", " ".join(_NUMBER.sub("#", steady).split()))
        if words:
            lines[words].append(_Line(line, _NUMBER.findall(steady)))
    return lines


def _of_line(key: Key, found: _Line, right: _Line) -> Iterator[Gap]:
    for at, (one, other) in enumerate(zip(found.numbers, right.numbers)):
        if one != other:
            new, old = (Sketch([], True, abs(float(each)), [float(each)], []) for each in (one, other))
            size = old.norm if 0 < old.norm < math.inf else 1e-300
            how = f"is {one}, and was {other}"
            yield Gap(key._replace(moment=f"{TEXT} {at}"), new, old, _apart(one, other), size, True, how=how)


def _are_alike(found: _Line, right: _Line) -> bool:
    pairs = zip(found.numbers, right.numbers)
    return all(one == other or _apart(one, other) <= 1e-6 * abs(float(other)) for one, other in pairs)


def _apart(one: str, other: str) -> float:
    """Less the last digit of a fraction, which the least rounding can tip."""
    apart = abs(float(one) - float(other))
    if not math.isfinite(apart):
        return 0 if repr(float(one)) == repr(float(other)) else math.inf
    return max(0, apart - 1.001 * min(map(_last_digit, (one, other))))


def _last_digit(number: str) -> float:
    digits, _, exponent = number.lower().partition("e")
    places = len(digits.partition(".")[2])
    return float(f"1e{int(exponent or 0) - places}") if places > 1 else 0
