"""What the host asks of the worker, and what the worker answers."""

from __future__ import annotations

from typing import Dict, List, Literal, Optional, Tuple

from msgspec import Struct, field

from gradcase.base.places import Place
from gradcase.base.torch_errors import first_sentence
from gradcase.cases import scripts
from gradcase.cases.schema import Case, LevelName, Side


class Task(Struct, frozen=True):
    path: str
    source: str
    side: Side
    function: Optional[str]
    reference: Optional[str]
    needs: Tuple[str, ...]
    distributions: Tuple[str, ...]
    device: str
    seed: int
    timeout: int
    fork: bool
    explain: bool


def make_task(
    case: Case, level: LevelName, side: Side, device: str, *, path: str, seed: int = 0, fork: bool = True
) -> Task:
    requirements = case.levels[level].requirements(side)
    return Task(
        path=path,
        source=case.source,
        side=side,
        function=case.function(level, side),
        reference=case.function(level, "reference"),
        needs=case.levels[level].needs,
        distributions=tuple(map(scripts.requirement_name, requirements.conda + requirements.pypi)),
        device=device,
        seed=seed,
        timeout=case.meta.timeout,
        fork=fork and case.meta.fork and device == "cpu",  # CUDA does not survive a fork
        explain=side == "repro" and seed == 0,
    )


class Failure(Struct, frozen=True):
    types: List[str]
    message: str
    phase: str
    traceback: str

    def __str__(self) -> str:
        return f"{self.types[0]}: {self.message.partition(chr(10))[0]}"


class ScriptError(Failure, frozen=True):
    """The exception that ended a user's script."""

    frames: List[Place]
    file: Optional[str]
    """The file that a SyntaxError or an ImportError is about."""
    trainable: Dict[str, str]

    @property
    def headline(self) -> str:
        return f"{self.types[0]}: {first_sentence(self.message)}".rstrip(": ")


class Lines(Struct, frozen=True):
    """Where `explain` found the tensor saved and written."""

    write: Optional[Place] = None
    saved: Optional[Place] = None
    between: Optional[Tuple[Place, Place]] = None
    module: Optional[str] = None
    """The module that was running at the write."""


class Observation(Struct, frozen=True):
    ended: Literal["finished", "crash", "timeout", "n/a", "setup-failed", "not-run"]
    reason: Optional[str] = None
    excused: bool = False
    """An `n/a` that comes from the locks or the machine, which no case can be asked to declare."""
    failure: Optional[Failure] = None
    failed_check: Optional[str] = None
    proof: Optional[str] = None
    proof_failure: Optional[Failure] = None
    problems: Dict[str, str] = field(default_factory=dict)
    loss: Optional[str] = None
    """As text, since JSON has no NaN."""
    lines: Optional[Lines] = None
    tracer_failure: Optional[str] = None
    versions: Dict[str, str] = field(default_factory=dict)
    output: str = ""
