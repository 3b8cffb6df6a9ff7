"""Whether two runs of a script computed and printed the same."""

from __future__ import annotations

import itertools
import math
import re

from gradcase.launch.fix_runs import FixRun, Process
from gradcase.numbers.comparison import Comparison, Rules
from gradcase.wire.record import LOSS, VALUE, Tracked

TOLERANCE = 1e-5
# Rounding grows from step to step, so what follows the detailed steps gets more room.
LATE_TOLERANCE = 1e-3
_NUMBER = re.compile(r"([-+]?\d+\.\d*(?:[eE][-+]?\d+)?|[-+]?\d+[eE][-+]?\d+)")
# What a patch may rightly change in the printed form of a tensor or a layer.
_INCIDENTAL = re.compile(r",?\s*(grad_fn=<[^>]*>|inplace=\w+|requires_grad=True)|\b0x[0-9a-f]+|[ \t]+")


def first_disagreement(found: FixRun, right: FixRun, second: FixRun | None = None) -> str | None:
    """A printed line or a plain variable in which `second` already differs from `right` is left out."""
    if found.failure:
        return f"it fails: {found.failure}"
    if [each.passes for each in found.processes] != [each.passes for each in right.processes]:
        return f"it runs {found.passes} backward passes, and should run {right.passes}"
    if found.has_stalled != right.has_stalled:
        return "it does not end" if found.has_stalled else "it ends, and should go on"
    witnesses = second.processes if second else []
    for ours, theirs, witness in itertools.zip_longest(found.processes, right.processes, witnesses):
        if difference := _of_numbers(ours, theirs, witness):
            return difference
    return _of_output(found.printed, right.printed, second.printed if second else right.printed)


def has_an_unreadable_loss(run: FixRun) -> bool:
    """What cannot be read is not recorded, so two such runs would seem to agree."""
    records = (process.record for process in run.processes if process.record and process.passes)
    return any(all(entry.what != LOSS for entry in record.entries) for record in records)


def compared_lines(right: FixRun, second: FixRun | None) -> int:
    return sum(_alike(*pair) for pair in zip(_lines(right.printed), _lines((second or right).printed)))


def _of_numbers(found: Process, right: Process, witness: Process | None) -> str | None:
    assert found.record and right.record
    spared = [right.record.tensors[index] for index in right.spared]
    unsteady = _unsteady(right, witness) if witness else set()

    def ignores(tensor: Tracked, what: str) -> bool:
        return what == VALUE and (tensor in spared or (tensor.kind == "tensor" and tensor.name in unsteady))

    for periods, tolerance in ((1, TOLERANCE), (right.record.marks, LATE_TOLERANCE)):
        rules = Rules(tolerance, tolerance, allows_scratch=False, ignores=ignores)
        if difference := Comparison(found.record, right.record, rules).first_difference(periods):
            return str(difference)
    return None


def _unsteady(right: Process, witness: Process) -> set[str]:
    """Such as a variable that holds `torch.empty`."""
    records = [record for record in (right.record, witness.record) if record]
    one, other = (
        {
            (record.tensors[e.tensor].name, e.period, e.sketch and tuple(e.sketch.bins))
            for e in record.entries
            if e.what == VALUE
        }
        for record in records
    )
    return {name for name, _, _ in one ^ other}


def _of_output(found: str, right: str, witness: str) -> str | None:
    ours, theirs, again = map(_lines, (found, right, witness))
    if len(theirs) != len(again):
        return None
    for one, other, same in itertools.zip_longest(ours, theirs, again, fillvalue=""):
        if other == same and not _alike(one, other):
            return f"it prints {one[:80]!r} where it should print {other[:80]!r}"
    return None


def _lines(printed: str) -> list[str]:
    return _INCIDENTAL.sub(lambda found: "" if found[0].strip() else " ", printed).splitlines()


def _alike(one: str, other: str) -> bool:
    ours, theirs = _NUMBER.split(one), _NUMBER.split(other)
    return ours[::2] == theirs[::2] and all(
        math.isclose(float(a), float(b), rel_tol=LATE_TOLERANCE, abs_tol=1e-6)
        for a, b in zip(ours[1::2], theirs[1::2])
    )
