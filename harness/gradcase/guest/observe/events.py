"""What the observers tell the checks."""

from __future__ import annotations

import ast
import dataclasses
from types import FrameType
from typing import TYPE_CHECKING, Any, Callable, Literal, NamedTuple, Sequence

from gradcase.guest.observe.methods import WriteCall
from gradcase.guest.observe.passes import Pass
from gradcase.guest.observe.statements import Statement
from gradcase.guest.observe.watchlist import Watched

if TYPE_CHECKING:
    from gradcase.guest.observe.kept import Kept


class Write(NamedTuple):
    """It is about to happen."""

    frame: FrameType  # the innermost outside torch
    statement: Statement | None  # None where there is no source
    target: ast.expr | None
    tensor: Any
    by: Literal["method", "initialiser", "layer", "function", "array"]
    call: WriteCall | None  # if it goes through a method of Tensor
    afterwards: list[Callable[[], None]]  # what to do once that method has returned

    @property
    def method(self) -> str | None:
        """That which the statement names."""
        return self.call.method if self.call and self.by == "method" else None


class Begin(NamedTuple):
    """A statement is about to run."""

    statement: Statement
    frame: FrameType


class Overwrite(NamedTuple):
    """A kept tensor has other contents than it was kept with."""

    kept: Kept
    frame: FrameType | None  # the writer's, outside torch
    statement: Statement | None
    target: ast.expr | None
    is_by_a_layer: bool


class Read(NamedTuple):
    """A statement is about to use the changed contents of a kept tensor, through its holder."""

    kept: Kept
    expression: ast.expr
    statement: Statement
    frame: FrameType


class Call(NamedTuple):
    """A function outside torch begins."""

    frame: FrameType


class Line(NamedTuple):
    """One event of Python's trace function, sent only while a check asks for these."""

    frame: FrameType
    kind: str
    argument: Any


class LayerCall(NamedTuple):
    module: Any
    frame: FrameType


class Step(NamedTuple):
    """An optimizer's step begins."""

    optimizer: Any
    frame: FrameType  # that called it


class Unpack(NamedTuple):
    """Backward needs a saved tensor that has changed. An intact one is no event: there are too many."""

    watched: Watched
    error: RuntimeError | None  # that torch would raise; None if only the contents have changed


class Error(NamedTuple):
    """It passes through the program's code, or comes out of an in-place method of this tensor."""

    error: RuntimeError
    tensor: Any
    method: str | None


class Backward(NamedTuple):
    """A backward pass begins."""

    run: Pass


class BackwardFailed(NamedTuple):
    run: Pass
    error: RuntimeError


class BackwardEnded(NamedTuple):
    pass


class Epoch(NamedTuple):
    """A DataLoader starts again."""


class Finish(NamedTuple):
    """The last session closes."""


@dataclasses.dataclass(eq=False)
class Checkpoint:
    """The first run of a checkpointed function begins."""

    function: Any
    arguments: Sequence[Any]
    is_reentrant: bool
    has_gradients: bool = True  # they were enabled where it was called
    notes: Any = None  # a check's own, which live as long as the graph


class CheckpointSave(NamedTuple):
    """In the first run of a non-reentrant checkpoint."""

    checkpoint: Checkpoint
    watched: Watched
    tensor: Any


class CheckpointEnd(NamedTuple):
    checkpoint: Checkpoint
    outputs: Any  # of a reentrant one, which saves nothing in its first run


class CheckpointUnpack(NamedTuple):
    """Backward takes a tensor that a non-reentrant checkpoint has computed anew."""

    checkpoint: Checkpoint
    watched: Watched
    tensor: Any


class CheckpointRerun(NamedTuple):
    """A reentrant checkpoint has run its function again."""

    checkpoint: Checkpoint
    outputs: Any
    saves: Sequence[Watched]
    restores_generators: bool
