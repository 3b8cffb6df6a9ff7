"""How far apart two sketches are, as a number and in words."""

from __future__ import annotations

import math

from gradcase.wire.record import BINS, Sketch

NOT_FINITE = {2000.0: "NaN", 1000.0: "infinite", -1000.0: "minus infinity"}  # by their codes in `extremes`


def distance(new: Sketch | None, old: Sketch | None, *, in_extremes: float = 0.05) -> float:
    """Infinite if they differ in kind. The extremes are logarithms, so a huge value may be off by a share."""
    if new is None or old is None:
        return 0 if new is old else math.inf
    if _differ_in_shape(new, old) or len(new.extremes) != len(old.extremes):
        return math.inf
    if len(new.bins) != len(old.bins):
        new, old = new.brief(), old.brief()
    return math.inf if math.dist(new.extremes, old.extremes) > in_extremes else math.dist(new.bins, old.bins)


def how_wrong(found: Sketch | None, right: Sketch | None, apart: float) -> str:
    """For a proof, whose text is stored and must not depend on the machine's last digits."""
    if found is None or right is None:
        return "is missing" if found is None else "exists, and should not"
    if _differ_in_shape(found, right):
        return f"has the shape {found.shape}, and should have {right.shape}"
    if apart == math.inf:
        return "differs in its NaNs, infinities or huge values"
    if not right.norm:
        return "is not zero, and should be"
    return f"is off by {'about ' * (math.prod(right.shape) > BINS)}{as_percent(apart / right.norm)}"


def how_changed(new: Sketch | None, old: Sketch | None) -> str:
    """For a user's script, with the values themselves where there are few."""
    if new is None or old is None:
        return f"is {_whole(new)}, and was {_whole(old)}"
    if _differ_in_shape(new, old):
        return f"has the shape {new.shape}, and had {old.shape}"
    if math.prod(old.shape) == len(old.bins) < BINS:
        pairs = list(zip(_elements(new), _elements(old)))
        at = max(range(len(pairs)), key=lambda at: _apart(*pairs[at]))
        return "is {}, and was {}".format(*_told_apart(*pairs[at])) + f", at element {at}" * (len(pairs) > 1)
    if (apart := distance(new, old)) < math.inf and not (old.norm and new.norm):
        return f"is {_whole(new)}, and was {_whole(old)}"
    return how_wrong(new, old, apart)


def as_percent(share: float) -> str:
    percent = float(f"{100 * share:.2g}")
    return f"{percent:.10f}".rstrip("0").rstrip(".") + "%"


def _differ_in_shape(new: Sketch, old: Sketch) -> bool:
    return new.shape != old.shape and not len(new.bins) == len(old.bins) == 1


def _whole(sketch: Sketch | None) -> str:
    return "`None`" if sketch is None else "not 0" if sketch.norm or sketch.extremes else "0"


def _elements(sketch: Sketch) -> list[float | str]:
    return [
        NOT_FINITE.get(code, f"{math.copysign(math.exp(min(abs(code), 700)), code):.3g}") if code else value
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
