"""A record: a run's numbers in order. Named tuples, so that it travels as JSON."""

from __future__ import annotations

from typing import List, NamedTuple, Optional

RESULT, LOSS, GRADIENT, VALUE, STATE = "result", "loss", "gradient", "value", "optimizer state"
SETTING, RATE, START = "optimizer setting", "learning rate", "initial value"
HELD = "variable"  # which the program may yet read
COMPUTED = "computed"  # the key of a gradient that no optimizer applies
PASSES_BEFORE_THE_FAULT = 200  # whose gradients `fix` records
NO_TENSOR = -1
BINS = 61  # a prime, so that moving rows of any usual length moves values between bins
_BRIEF_BINS = 5


class Sketch(NamedTuple):
    """A tensor in a few numbers. The distance of two sketches estimates that of their tensors."""

    shape: List[int]
    is_coarse: bool
    """Of a floating type below float64."""
    norm: float
    bins: List[float]
    """The elements themselves, if there are few."""
    extremes: List[float]
    """The same for the NaNs, the infinities and the huge values, which would drown all others."""

    def brief(self) -> Sketch:
        """With few bins, for the many steps of a long run."""
        if len(self.bins) < BINS:
            return self
        return self._replace(bins=[sum(self.bins[at::_BRIEF_BINS]) for at in range(_BRIEF_BINS)])


class Tracked(NamedTuple):
    """A tensor that the recorder found."""

    name: str
    kind: str
    """`parameter`, `buffer`, `leaf` for any other tensor that requires grad, or `tensor`."""
    start: Sketch
    is_late: bool
    """It did not exist before the first step."""
    listed: Optional[int]
    """Its place among the leaves that the program named."""
    is_trainable: bool
    is_optimized: bool
    is_saved: bool
    """Autograd saved it, as far as the run could see."""
    is_cleared: bool
    """The program resets its gradient."""
    is_carried: bool
    """A gradient that has been applied is left to add up with the next."""


class Entry(NamedTuple):
    period: int
    """The number of marks before it. A program of steps has a mark at the end of each."""
    step: int
    what: str
    tensor: int
    key: str
    """Which result, or which part of an optimizer's state."""
    at_mark: bool
    sketch: Optional[Sketch]
    """None for a gradient that is missing."""


class Record(NamedTuple):
    tensors: List[Tracked]
    entries: List[Entry]
    marks: int
    accumulates: bool
    """Some backward pass filled `.grad`."""
    is_coarse: bool
    """Autograd saved a floating tensor below float64."""


class Layer(NamedTuple):
    """One call of a module, before the first backward pass."""

    name: str
    kind: str
    input: Optional[Sketch]
    output: Optional[Sketch]
    draws: bool


class Slope(NamedTuple):
    """A gradient that a finite difference does not confirm."""

    tensor: int
    how: str
    error: float
    is_noisy: bool
    """The finite differences disagree among themselves, as they do where a library rounds to float32."""


class Difference(NamedTuple):
    step: int
    what: str
    name: Optional[str]
    how: str

    @property
    def subject(self) -> str:
        if self.what in (RESULT, LOSS):
            return f"the {self.name or self.what}"
        return f"`{self.name}`" if self.what in (VALUE, HELD) else f"{self.what} of `{self.name}`"

    def __str__(self) -> str:
        return f"step {self.step}: {self.subject} {self.how}"
