"""One run of a user's program for `try`."""

from __future__ import annotations

import contextlib
import shutil
from pathlib import Path
from typing import Any, Iterator, NamedTuple, Sequence

from gradcase.environments.locks.schema import Overlay
from gradcase.environments.protocol import Environment
from gradcase.launch.confinement.blame import refusals_in
from gradcase.launch.confinement.room import Room
from gradcase.launch.confinement.runs import Confinement, Log
from gradcase.launch.outputs import outputs_of
from gradcase.launch.program import Program
from gradcase.launch.script import Ending, Instrument, instrument_for
from gradcase.wire.numbers import PRINTED
from gradcase.wire.plan import TESTS_PLUGIN, WEIGHTS, Extent, Handling, Plan


class Manner(NamedTuple):
    """How one run differs from the others."""

    is_apart: bool = True
    keep_in: Path | None = None
    """Where the files go that a run apart wrote. Otherwise they are dropped."""
    steps: int | None = None
    is_seeded: bool = False
    handling: Handling | None = None
    """If given, the numbers are recorded."""
    weights: Path | None = None
    """The folder that `handling` saves to or loads from."""
    explained: Sequence[str] = ()


def run_program(
    confinement: Confinement,
    environment: Environment,
    overlay: Overlay | None,
    manner: Manner,
    log: Log,
    device: str,
) -> Ending:
    with confinement.room(environment, {}, is_apart=manner.is_apart) as room:
        weights = room.shared / WEIGHTS
        weights.mkdir()
        if manner.weights and manner.weights.exists():
            shutil.copytree(manner.weights, weights, dirs_exist_ok=True)
        ending = confinement.run(
            room, overlay, _words(room.program, room), _instrument(room, manner), log, device
        )
        if manner.weights and not manner.weights.exists():
            shutil.move(weights, manner.weights)
        if manner.handling:
            ending = ending._replace(outputs=outputs_of(room, {PRINTED: log.path}))
        if manner.keep_in:
            _keep(room, manner.keep_in)
        return ending._replace(events=list(_with_blocked_tests(ending.events, confinement, room)))


def _with_blocked_tests(
    events: Sequence[tuple[str, Any]], confinement: Confinement, room: Room
) -> Iterator[tuple[str, Any]]:
    """A test answers only for what was refused while it ran."""
    began = 0
    for at, (event, value) in enumerate(events):
        name, status, error = value if event == "test" else (None, None, None)
        began = at if status == "started" else began
        blocked = error and confinement.blame(room, refusals_in(events[began:at]), [error["origin"]], "")
        yield event, [name, "blocked", blocked] if blocked else value


def _words(program: Program, environment: Environment) -> list[str]:
    if program.is_pytest:
        own = ["-p", TESTS_PLUGIN, "--continue-on-collection-errors"]
        return program._replace(arguments=[*own, *program.arguments]).words(environment)
    name = program.name if program.is_module else str(Path(program.name).absolute())
    return program._replace(name=name).words(environment)


def _instrument(room: Room, manner: Manner) -> Instrument:
    program = room.program
    plan = Plan(
        room.surroundings(),
        manner.is_seeded,
        extent=Extent(stop_at=manner.steps) if manner.handling or manner.steps else None,
        handling=manner.handling,
        script=None if program.is_module else room.visible(Path(program.name).absolute()),
        explained=list(manner.explained),
    )
    return instrument_for(plan)


def _keep(room: Room, folder: Path) -> None:
    """By their paths from the working directory. The others go by their whole paths, under `elsewhere`."""
    for meant, written in room.written().items():
        is_near = meant.is_relative_to(Path.cwd())
        kept = (
            folder / meant.relative_to(Path.cwd())
            if is_near
            else folder.joinpath("elsewhere", *meant.parts[1:])
        )
        with contextlib.suppress(PermissionError):  # the script closed it to its owner
            kept.parent.mkdir(parents=True, exist_ok=True)
            shutil.move(written, kept)
