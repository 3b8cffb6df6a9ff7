"""What the host asks of the worker, and what the worker answers."""

from __future__ import annotations

from typing import Dict, List, Literal, Optional, Tuple

from msgspec import Struct, field

from gradcase.base.places import Place
from gradcase.base.torch_errors import first_sentence
from gradcase.cases import scripts
from gradcase.cases.schema import Candidate, Case, LevelName, Side
from gradcase.wire.record import Record, Slope


class Task(Struct, frozen=True):
    path: str
    source: str
    side: Side
    function: Optional[str]
    reference: Optional[str]
    reference_source: Optional[str]
    """The file that defines `reference`, if that is not `source`."""
    needs: Tuple[str, ...]
    distributions: Tuple[str, ...]
    device: str
    seed: int
    timeout: int
    fork: bool
    explain: bool
    silent: Optional[str]
    fails_in_forward: bool
    repro_cuts: Optional[int]
    """Given to a fix whose repro has no reference run, and which is so proven by finite differences."""
    verdict_only: bool = False
    """Leaves out what only a whole cell needs: peaks, and a failed repro's records for its fix."""


def make_task(
    case: Case,
    level: LevelName,
    side: Side,
    device: str,
    *,
    path: str,
    seed: int = 0,
    fork: bool = True,
    repro_cuts: int | None = None,
) -> Task:
    requirements = case.levels[level].requirements(side)
    original = case.original if isinstance(case, Candidate) else None
    if original and side == "repro":
        case, path = original, str(original.path)
    return Task(
        path=path,
        source=case.source,
        side=side,
        function=case.function(level, side),
        reference=case.function(level, "reference"),
        reference_source=original.source if original and side == "fix" else None,
        needs=case.levels[level].needs,
        distributions=tuple(map(scripts.requirement_name, requirements.conda + requirements.pypi)),
        device=device,
        seed=seed,
        timeout=case.meta.timeout,
        fork=fork and case.meta.fork and device == "cpu",  # CUDA does not survive a fork
        explain=side == "repro" and seed == 0 and not original,
        silent=case.levels[level].silent,
        fails_in_forward=any(signature.phase == "forward" for signature in case.levels[level].signatures),
        repro_cuts=repro_cuts,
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
    place: Optional[Place]
    """The last of the script's own lines in the traceback, or else of the user's."""
    calls_own_code: bool
    """The function that refused a keyword is the user's."""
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


class Recording(Struct, frozen=True):
    record: Record
    failure: Optional[Failure] = None
    """What ended it early."""
    cleared: Optional[Record] = None
    """The same run with its carried gradients dropped between the steps, if it carries any."""
    cuts: int = 0


class Evidence(Struct, frozen=True):
    """The runs of one side that its proof rests on."""

    own: Optional[Recording] = None
    right: Optional[Recording] = None
    """The case's own reference, or else the repro's reference run."""
    without_autograd: Optional[Recording] = None
    wrong_slopes: Optional[List[Slope]] = None


class Observation(Struct, frozen=True):
    ended: Literal["finished", "crash", "timeout", "n/a", "setup-failed", "not-run"]
    reason: Optional[str] = None
    excused: bool = False
    """An `n/a` that comes from the locks or the machine, which no case can be asked to declare."""
    failure: Optional[Failure] = None
    failed_check: Optional[str] = None
    evidence: Evidence = Evidence()
    proof_failure: Optional[Failure] = None
    peaks: Dict[str, int] = field(default_factory=dict)
    """Bytes of tensor memory, by the part of the step that they were counted over."""
    lines: Optional[Lines] = None
    tracer_failure: Optional[str] = None
    versions: Dict[str, str] = field(default_factory=dict)
    output: str = ""
