"""Two runs of one program, lined up number by number."""

from __future__ import annotations

import collections
import math
from typing import Iterator, NamedTuple

from gradcase.numbers.comparison import as_percent
from gradcase.wire.record import (
    BINS,
    GRADIENT,
    LOSS,
    NO_TENSOR,
    STATE,
    Difference,
    Entry,
    Record,
    Sketch,
)
from gradcase.wire.try_settings import RATE, START

# A number that should be zero holds rounding errors as large as its neighbours make them.
_SHARE_OF_LARGEST, _SMALLEST_ELEMENT = 0.01, 0.1
_EXTREMES = {2000.0: "NaN", 1000.0: "infinite", -1000.0: "minus infinity"}


class Key(NamedTuple):
    step: int
    what: str
    name: str
    moment: str
    turn: int = 0
    """How many like it came earlier in this step."""

    @property
    def series(self) -> tuple[str, str]:
        return self.what, self.name


class Gap(NamedTuple):
    key: Key
    new: Sketch | None
    old: Sketch | None
    distance: float
    """Infinite if they differ in kind: in a shape, a NaN or a missing gradient."""
    size: float
    is_plain: bool
    """Of a variable or a reading, which may jump where training only drifts."""

    @property
    def share(self) -> float:
        return self.distance / self.size if self.distance else 0

    @property
    def is_of_training(self) -> bool:
        return self.key.what in (LOSS, GRADIENT)

    @property
    def is_in_nans(self) -> bool:
        return bool(self.new and self.old and bool(self.new.extremes) != bool(self.old.extremes))

    @property
    def difference(self) -> Difference:
        return Difference(self.key.step, self.key.what, self.key.name or None, _how(self.new, self.old))


def line_up(new: Record, old: Record) -> Iterator[Gap]:
    """In the order of the old run, the initial values first. What only one run has is left out."""
    ours, theirs = _by_key(new), _by_key(old)
    counts = [collections.Counter(key[:-1] for key in each) for each in (ours, theirs)]
    largest: dict[tuple[str, str], float] = collections.defaultdict(float)
    for key, entry in theirs.items():
        if key.what in (GRADIENT, STATE) and key.step == 1 and entry.sketch:
            largest[_kind(entry)] = max(largest[_kind(entry)], entry.sketch.norm)
    for key, entry in sorted(theirs.items(), key=lambda item: item[0].what != START):
        if counts[0][key[:-1]] != counts[1][key[:-1]]:
            continue
        found, right = ours[key].sketch, entry.sketch
        norm = right.norm if right else 0
        if key.what in (GRADIENT, STATE):
            largest[_kind(entry)] = max(largest[_kind(entry)], norm)
            floor = largest[_kind(entry)] * _SHARE_OF_LARGEST
        else:
            floor = 0 if key.what == RATE or not right else _SMALLEST_ELEMENT * math.prod(right.shape) ** 0.5
        is_plain = entry.tensor == NO_TENSOR and key.what != LOSS
        yield Gap(key, found, right, distance(found, right), max(norm, floor, 1e-30), is_plain)


def are_close(new: Sketch | None, old: Sketch | None, tolerance: float) -> bool:
    return distance(new, old) <= tolerance * (old.norm if old else 0)


def first_nan(record: Record) -> int | None:
    """The first step whose loss is no finite number."""
    losses = (entry for entry in record.entries if entry.what == LOSS and entry.sketch)
    return next((e.step for e in losses if e.sketch and set(e.sketch.extremes) & set(_EXTREMES)), None)


def _kind(entry: Entry) -> tuple[str, str]:
    return entry.what, entry.key * (entry.what == STATE)


def _by_key(record: Record) -> dict[Key, Entry]:
    entries = {}
    seen: collections.Counter[Key] = collections.Counter()
    for entry in record.entries:
        is_tracked = entry.tensor != NO_TENSOR
        name = record.tensors[entry.tensor].name if is_tracked else entry.key
        name += f".{entry.key}" * (entry.what == STATE)
        moment = "end" if entry.at_mark else entry.key * is_tracked
        key = Key(0 if entry.what == START else entry.step, entry.what, name, moment)
        entries[key._replace(turn=seen[key])] = entry
        seen[key] += 1
    return entries


def distance(new: Sketch | None, old: Sketch | None) -> float:
    if new is None or old is None:
        return 0 if new is old else math.inf
    if new.shape != old.shape and not len(new.bins) == len(old.bins) == 1:
        return math.inf
    if len(new.extremes) != len(old.extremes):
        return math.inf
    # They are logarithms, so a huge value may be off by a few percent.
    return math.inf if math.dist(new.extremes, old.extremes) > 0.05 else math.dist(new.bins, old.bins)


def _how(new: Sketch | None, old: Sketch | None) -> str:
    if new is None or old is None:
        return f"is {_whole(new)}, and was {_whole(old)}"
    if new.shape != old.shape and len(new.bins) + len(old.bins) != 2:
        return f"has the shape {new.shape}, and had {old.shape}"
    if math.prod(old.shape) < BINS:  # the sketch holds the elements themselves
        pairs = list(zip(_elements(new), _elements(old)))
        at = max(range(len(pairs)), key=lambda at: _apart(*pairs[at]))
        return "is {}, and was {}".format(*_told_apart(*pairs[at])) + f", at element {at}" * (len(pairs) > 1)
    if distance(new, old) == math.inf:
        return "{} NaNs, infinities or huge values, and {}".format(
            *(
                ("has", "had others" if old.extremes else "had none")
                if new.extremes
                else ("has no", "had some")
            )
        )
    if not old.norm or not new.norm:
        return f"is {_whole(new)}, and was {_whole(old)}"
    return f"is off by about {as_percent(math.dist(new.bins, old.bins) / old.norm)}"


def _whole(sketch: Sketch | None) -> str:
    return "`None`" if sketch is None else "not 0" if sketch.norm or sketch.extremes else "0"


def _elements(sketch: Sketch) -> list[float | str]:
    return [
        _EXTREMES.get(code, f"{math.copysign(math.exp(min(abs(code), 700)), code):.3g}") if code else value
        for value, code in zip(sketch.bins, sketch.extremes or [0.0] * len(sketch.bins))
    ]


def _apart(one: float | str, other: float | str) -> float:
    if isinstance(one, str) or isinstance(other, str):
        return 0 if one == other else math.inf
    return abs(one - other)


def _told_apart(*values: float | str) -> list[str]:
    for digits in (4, 7, 16):
        shown = [value if isinstance(value, str) else f"{value + 0:.{digits}g}" for value in values]
        if shown[0] != shown[1]:
            break
    return shown
