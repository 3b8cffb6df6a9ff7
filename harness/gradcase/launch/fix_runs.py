"""Runs of a user's script, patched or not, each confined and from the same untouched files."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import List, NamedTuple, Optional, Tuple

import msgspec

from gradcase.base.places import Place
from gradcase.environments.locks.schema import Overlay
from gradcase.environments.protocol import Environment
from gradcase.launch.confinement.room import Patched, Room
from gradcase.launch.confinement.runs import Confinement, Log
from gradcase.launch.forked import ForkedScript
from gradcase.launch.observations import Failure
from gradcase.launch.script import Ending, Instrument, traced_session
from gradcase.wire.findings import Finding
from gradcase.wire.fix_settings import Extent, Meaning
from gradcase.wire.orders import End, Limits
from gradcase.wire.record import Record
from gradcase.wire.session import Session

_VARIABLES = {
    "PYTHONHASHSEED": "0",
    "PYTHONUNBUFFERED": "1",
    "TORCH_AUTOGRAD_SHUTDOWN_WAIT_LIMIT": "0",  # torch 1.x often waits ten seconds at exit for its own thread
}
_STOPPED: dict[str | None, str] = {
    "time": "it ran out of time",
    "idle": "it was stopped, since it only waited",
    "busy": "it was stopped, since it went on and on without a backward pass",
}


class Process(msgspec.Struct, frozen=True):
    """What one of the script's processes reported. Its role decides which fields are filled."""

    passes: int
    detail_to: Optional[int]
    stopped: bool
    rank: int
    runs_alone: bool
    """It holds a GPU or a port, so no other run may go on beside it."""
    set_variables: bool
    """It changed the environment before it imported torch."""
    record: Optional[Record] = None
    leaf_writes: List[Tuple[Place, str]] = []
    spared: List[int] = []
    were_starting_values: bool = False
    carried: List[List[str]] = []
    seconds: float = 0
    peak_bytes: int = 0


class FixRun(NamedTuple):
    processes: list[Process]
    session: Session
    failure: str | None
    printed: str
    complaints: str
    end: End
    blocked: str | None
    """How the confinement made it fail, if it did."""

    @property
    def has_stalled(self) -> bool:
        """Its backward passes had ceased, and it did not end."""
        return self.end.stopped_for in ("idle", "busy")

    @property
    def mendable(self) -> list[Finding]:
        """The findings for which a reference run shows what was meant."""
        return [finding for finding in self.session.findings if not finding.spoils_values]

    @property
    def passes(self) -> int:
        return max((process.passes for process in self.processes), default=0)


class FixRuns:
    def __init__(
        self, confinement: Confinement, environment: Environment, overlay: Overlay | None, device: str | None
    ) -> None:
        self._confinement, self._environment = confinement, environment
        self._overlay, self._device = overlay, device
        self.forks = False
        self._forked: ForkedScript | None = None

    def prepare_to_fork(self, patchable: list[Path]) -> None:
        """The import of torch for the forked runs goes on beside the first run."""
        if sys.platform == "linux":  # on macOS, a fork after the import of torch may crash
            self._forked = ForkedScript(
                self._confinement, self._environment, self._overlay, patchable, _VARIABLES, self._device
            )

    def fork_from_now_on(self) -> None:
        """For a script that would not notice that torch was imported ahead of it."""
        self.forks = self._forked is not None

    def run(self, role: str, patched: Patched, extent: Extent, meaning: Meaning, limits: Limits) -> FixRun:
        """Runs that fork must come one at a time."""

        def settings(room: Room) -> tuple[Instrument, Log]:
            options = {
                "role": role,
                "surroundings": room.surroundings(),
                "extent": extent,
                "meaning": meaning,
            }
            instrument = Instrument("gradcase.guest.script.for_fix", options, _VARIABLES)
            return instrument, Log(room.shared / "output", limits, room.shared / "errors")

        if self.forks and (forked := self._forked_for(patched)):
            with self._confinement.needing_space():
                forked.room.patch(patched)
            ending = forked.run(*settings(forked.room))
            run = ending and _read(ending, forked.room)
            if not forked.is_fresh:  # a script that writes needs a new room for each run
                self.forks = False
                forked.close()
            if run:
                return run
        with self._confinement.room(self._environment, patched) as room:
            words = room.program.words(room)
            return _read(
                self._confinement.run(room, self._overlay, words, *settings(room), self._device), room
            )

    def _forked_for(self, patched: Patched) -> ForkedScript | None:
        assert self._forked
        if patched.keys() - (patchable := self._forked.room.booking.patchable):
            self._forked.close()
            self.prepare_to_fork(list({*patchable, *patched}))
        self.forks = self._forked.wait_until_ready()
        return self._forked if self.forks else None


def _read(ending: Ending, room: Room) -> FixRun:
    assert ending.end
    processes = msgspec.convert(ending.values("process"), List[Process])
    # A launcher or a data loader imports torch too, and runs no backward pass.
    processes = sorted(
        [each for each in processes if each.passes] or processes[-1:], key=lambda each: each.rank
    )
    processes = [
        msgspec.structs.replace(
            each, leaf_writes=[(Place(room.on_host(p.file), p.line), m) for p, m in each.leaf_writes]
        )
        for each in processes
    ]
    errors = [room.real_paths(str(msgspec.convert(error, Failure))) for error in ending.values("error")]
    ended = _STOPPED.get(ending.end.stopped_for, f"it exited with status {ending.status}")
    failure = None if ending.status == 0 else ending.blocked or (errors[0] if errors else ended)
    printed, complaints = (
        room.real_paths((room.shared / name).read_text("utf-8", "replace")) for name in ("output", "errors")
    )
    session = traced_session(ending, room.on_host)
    return FixRun(processes, session, failure, printed, complaints, ending.end, ending.blocked)
