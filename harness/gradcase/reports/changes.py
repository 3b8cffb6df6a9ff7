"""Where a case breaks or heals, and whether torch is what changed."""

from __future__ import annotations

from typing import Iterator, Literal, NamedTuple, Sequence

from gradcase.base import releases
from gradcase.cases.schema import Case, Device, LevelName
from gradcase.results.matrix import Column, Matrix

Direction = Literal["breaks", "heals"]


class Flip(NamedTuple):
    before: Column
    """The last earlier release that gave an answer, which need not be the one just before."""
    after: Column
    direction: Direction


class Change(NamedTuple):
    case: Case
    direction: Direction
    origin: str
    """What changed, in a few words."""
    notes: list[str]


def flips(
    matrix: Matrix, case: Case, level: LevelName, device: Device, columns: Sequence[Column] | None = None
) -> list[Flip]:
    """Only `bug` and `ok` are answers, and a user's own build is no release."""
    seen = [
        (column, matrix.verdicts(case, level, column, device)[0])
        for column in (matrix.columns if columns is None else columns)
        if not column.own
    ]
    answers = [(column, verdict) for column, verdict in seen if verdict in ("bug", "ok")]
    return [
        Flip(before, after, "breaks" if now == "bug" else "heals")
        for (before, earlier), (after, now) in zip(answers, answers[1:])
        if earlier != now
    ]


def changes_by_release(matrix: Matrix, device: Device) -> dict[Column, list[Change]]:
    """Newest release first, and only those in which something changed."""
    found: dict[Column, list[Change]] = {column: [] for column in reversed(matrix.columns)}
    for case in matrix.cases:
        for level, flip, origin in _attributed_flips(matrix, case, device):
            notes = list(_notes(matrix, case, level, flip, device))
            found[flip.after].append(Change(case, flip.direction, origin, notes))
    return {
        column: sorted(changes, key=lambda change: change.direction)
        for column, changes in found.items()
        if changes
    }


def _attributed_flips(matrix: Matrix, case: Case, device: Device) -> Iterator[tuple[LevelName, Flip, str]]:
    plain_flips = flips(matrix, case, "minimal", device)
    for flip in plain_flips:
        yield "minimal", flip, "torch"
    for flip in flips(matrix, case, "full", device):
        if not any(_are_one_change(matrix, flip, plain) for plain in plain_flips):
            yield "full", flip, _origin(matrix, case, flip, device)


def _are_one_change(matrix: Matrix, first: Flip, second: Flip) -> bool:
    """A library with no build for some releases shows torch's change late."""
    position = matrix.columns.index
    latest_start = max(position(first.before), position(second.before))
    return first.direction == second.direction and latest_start < min(
        position(first.after), position(second.after)
    )


def _origin(matrix: Matrix, case: Case, flip: Flip, device: Device) -> str:
    """For a flip of the full level that the minimal level does not share."""
    uses_torchvision = any(module.partition(".")[0] == "torchvision" for module in case.imports)
    if not uses_torchvision and not case.meta.full.requirements("repro"):
        return "torch"
    ends = (flip.before, flip.after)
    if {matrix.verdicts(case, "minimal", column, device)[0] for column in ends} not in ({"bug"}, {"ok"}):
        return "torch or a library: the minimal level gave no answer"
    entries = [entry for column in ends if (entry := matrix.entry(case, "full", column, device))]
    old, new = ({**entry.provenance, **entry.cell.details["repro"].versions} for entry in entries)
    used = [*entries[1].cell.details["repro"].versions, *["torchvision"] * uses_torchvision]
    moved = [
        f"{name} {releases.minor(old[name])} → {releases.minor(new[name])}"
        for name in dict.fromkeys(used)
        if name in old and name in new and releases.minor(old[name]) != releases.minor(new[name])
    ]
    return f"{', '.join(moved)}, not torch" if moved else f"{case.meta.library} only, not torch alone"


def _notes(matrix: Matrix, case: Case, level: LevelName, flip: Flip, device: Device) -> Iterator[str]:
    between = matrix.columns[matrix.columns.index(flip.before) + 1 : matrix.columns.index(flip.after)]
    if any(not column.own for column in between):
        yield f"perhaps earlier: no answer since {flip.before.label}"
    entries = [matrix.entry(case, level, column, device) for column in (flip.before, flip.after)]
    if any(entry and entry.stale for entry in entries):
        yield "stale"
