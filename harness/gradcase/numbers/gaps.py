"""Two records of one script, lined up number by number."""

from __future__ import annotations

import collections
import itertools
import math
import re
from typing import Callable, Iterator, NamedTuple, Optional, Sequence, Tuple, TypeVar

from gradcase.numbers.distance import NOT_FINITE, distance, how_changed
from gradcase.numbers.pairing import pair
from gradcase.wire.record import (
    GRADIENT,
    LOSS,
    NO_TENSOR,
    RESULT,
    START,
    STATE,
    Difference,
    Entry,
    Record,
    Sketch,
)

TEXT = "text"  # the moment of a number that was printed, logged or written to a file
# A gradient that should be zero holds rounding errors as large as its neighbours make them.
_SHARE_OF_LARGEST = 0.01
_ROUNDING_NEAR_ONE = {True: 1e-6, False: 1e-15}  # of an element, by whether it is coarse
_FURTHEST_MOVE = 12
Item = TypeVar("Item")
Series = Tuple[str, object, str]


class Key(NamedTuple):
    step: int
    what: str
    name: str
    moment: str
    turn: int = 0
    """How many like it came earlier."""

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
    """Of a variable or a result, which may jump where training only drifts."""
    is_lone: bool = False
    """Only one of the runs has it."""
    how: Optional[str] = None

    @property
    def share(self) -> float:
        return self.distance / self.size if self.distance else 0

    @property
    def is_of_training(self) -> bool:
        return self.key.what in (LOSS, GRADIENT)

    @property
    def is_given_out(self) -> bool:
        return self.key.what == RESULT

    @property
    def is_in_nans(self) -> bool:
        return bool(self.new and self.old and bool(self.new.extremes) != bool(self.old.extremes))

    @property
    def is_faint(self) -> bool:
        """As small as the rounding of numbers near 1 that cancel, or a change in a tiny quantity."""
        if not self.old or self.is_of_training:
            return False
        return self.distance <= _ROUNDING_NEAR_ONE[self.old.is_coarse] * math.sqrt(math.prod(self.old.shape))

    @property
    def difference(self) -> Difference:
        how = self.how or how_changed(self.new, self.old)
        return Difference(self.key.step, self.key.what, self.key.name or None, how)


def line_up(new: Record, old: Record) -> Iterator[Gap]:
    """In the order of the old run, the initial values first. A patch may rename a tensor or move a step."""
    twins = {twin: index for index, twin in pair(old.tensors, new.tensors).items()}
    ours, theirs = _by_series(new, lambda index: twins.get(index, -index - 1)), _by_series(old, int)
    order = {id(entry): at for at, entry in enumerate(old.entries)}
    pairs = [
        (turn, found, right)
        for series in {**theirs, **ours}
        for turn, (found, right) in enumerate(_paired(ours.get(series, []), theirs.get(series, [])))
    ]
    pairs.sort(key=lambda each: (not each[2] or each[2].what != START, order.get(id(each[2]), math.inf)))
    largest: dict[tuple[str, str], float] = collections.defaultdict(float)
    trained = [entry for entry in old.entries if entry.what in (GRADIENT, STATE) and entry.sketch]
    for entry in itertools.takewhile(lambda entry: entry.step <= trained[0].step, trained):
        largest[_kind(entry)] = max(largest[_kind(entry)], entry.sketch.norm if entry.sketch else 0)
    for turn, found, right in pairs:
        either = right or found
        assert either
        entry = either
        key = _key(entry, old if right else new, turn)
        is_plain = entry.tensor == NO_TENSOR and entry.what != LOSS
        if not (found and right):
            how = "is missing" if right else "is new"
            sketches = found and found.sketch, right and right.sketch
            yield Gap(key, *sketches, math.inf, 1, is_plain, is_lone=True, how=how)
            continue
        size = right.sketch.norm if right.sketch else 0
        if key.what in (GRADIENT, STATE):
            largest[_kind(entry)] = max(largest[_kind(entry)], size)
            size = max(size, largest[_kind(entry)] * _SHARE_OF_LARGEST)
        apart = 0 if found.sketch == right.sketch else distance(found.sketch, right.sketch)
        yield Gap(key, found.sketch, right.sketch, apart, max(size, 1e-300), is_plain)


def in_the_order_of(
    new: Sequence[Item], old: Sequence[Item], are_alike: Callable[[Item, Item], bool]
) -> list[Item]:
    """Undoes small moves, as of a backward pass by a patch, or of a line by another process's."""
    waiting, ordered = collections.deque(new), []
    for right in old[: len(new)]:
        near = enumerate(itertools.islice(waiting, _FURTHEST_MOVE))
        at = next((at for at, found in near if are_alike(found, right)), 0)
        ordered.append(waiting[at])
        del waiting[at]
    return [*ordered, *waiting]


def are_close(new: Sketch | None, old: Sketch | None, tolerance: float) -> bool:
    return distance(new, old) <= tolerance * (old.norm if old else 0)


def first_nan(record: Record) -> int | None:
    """The first step whose loss is no finite number."""
    losses = (entry for entry in record.entries if entry.what == LOSS and entry.sketch)
    return next((e.step for e in losses if e.sketch and set(e.sketch.extremes) & set(NOT_FINITE)), None)


def _paired(ours: list[Entry], theirs: list[Entry]) -> Iterator[tuple[Entry | None, Entry | None]]:
    first = (theirs or ours)[0]
    if first.what == LOSS and len(ours) == len(theirs):
        moved = in_the_order_of(ours, theirs, lambda one, other: are_close(one.sketch, other.sketch, 1e-5))
        is_reordered = all(are_close(one.sketch, other.sketch, 1e-5) for one, other in zip(moved[:2], theirs))
        ours = moved if is_reordered and moved[:_FURTHEST_MOVE] != ours[:_FURTHEST_MOVE] else ours
    if first.tensor != NO_TENSOR or first.what == LOSS:
        return itertools.zip_longest(ours, theirs)
    return _paired_within(ours, theirs, ("step", "key"))


def _paired_within(
    ours: list[Entry], theirs: list[Entry], fields: Sequence[str]
) -> Iterator[tuple[Entry | None, Entry | None]]:
    """Where the counts differ, as they do for a line that runs by the clock, the rest is still compared."""
    if len(ours) == len(theirs):
        yield from zip(ours, theirs)
    elif not fields:
        yield (None, theirs[0]) if theirs else (ours[0], None)
    else:
        groups: dict[object, tuple[list[Entry], list[Entry]]] = collections.defaultdict(lambda: ([], []))
        for side, entries in enumerate((ours, theirs)):
            for entry in entries:
                groups[getattr(entry, fields[0])][side].append(entry)
        for found, right in groups.values():
            yield from _paired_within(found, right, fields[1:])


def _by_series(record: Record, number: Callable[[int], int]) -> dict[Series, list[Entry]]:
    """A patch moves the lines below it, so a reading is known by its file alone."""
    series: dict[Series, list[Entry]] = collections.defaultdict(list)
    for entry in record.entries:
        subject = number(entry.tensor) if entry.tensor != NO_TENSOR else None
        key = re.sub(r":\d+$", "", entry.key) if entry.what == RESULT else entry.key
        series[entry.what, subject, "end " * entry.at_mark + key].append(entry)
    return series


def _key(entry: Entry, record: Record, turn: int) -> Key:
    is_tracked = entry.tensor != NO_TENSOR
    name = record.tensors[entry.tensor].name if is_tracked else entry.key
    name += f".{entry.key}" * (entry.what == STATE)
    moment = "end" if entry.at_mark else entry.key * is_tracked
    return Key(0 if entry.what == START else entry.step, entry.what, name, moment, turn)


def _kind(entry: Entry) -> tuple[str, str]:
    return entry.what, entry.key * (entry.what == STATE)
