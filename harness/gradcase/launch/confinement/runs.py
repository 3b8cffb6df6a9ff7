"""The confinement of one command: it hands out rooms, runs scripts in them, and leaves nothing behind."""

from __future__ import annotations

import contextlib
import itertools
import re
import subprocess
import threading
from pathlib import Path
from typing import IO, Any, Collection, Iterator, NamedTuple, Sequence

from gradcase.base.progress import Progress
from gradcase.base.scratch import FullFolder, scratch_folder
from gradcase.environments.choice import Choice
from gradcase.environments.locks.schema import Overlay
from gradcase.environments.protocol import Environment
from gradcase.guest.warden.attending import is_full
from gradcase.launch.confinement.blame import blame, refusals_in
from gradcase.launch.confinement.builds import installer_for
from gradcase.launch.confinement.choosing import choose
from gradcase.launch.confinement.folders import folders_of
from gradcase.launch.confinement.room import Booking, Patched, Room
from gradcase.launch.guest import Guest
from gradcase.launch.program import Program
from gradcase.launch.script import Ending, Instrument, variables_for
from gradcase.wire.journal import Journal
from gradcase.wire.orders import NO_SPACE, End, Limits

OUTPUT_LIMIT = 10_000_000
_TAIL = 100_000
_NO_SPACE = re.compile(r"No space left on device|Disk quota exceeded|database or disk is full")


class Log(NamedTuple):
    """The script has no input, and its output goes to a file."""

    path: Path
    limits: Limits
    errors: Path | None = None
    """A file of its own for standard error."""

    def last_words(self) -> str:
        return (self.errors or self.path).read_bytes()[-4000:].decode(errors="replace")


class Confinement(contextlib.ExitStack):
    def __init__(self, program: Program, choice: Choice, progress: Progress) -> None:
        """Raises SetupError if nothing can confine the program here."""
        super().__init__()
        self._program, self._folders = program, folders_of(program)
        self._is_offline = not (choice.allow_network or choice.unconfined)
        self._make_room = choose(choice, self._folders, progress)
        self.run_installer = installer_for(choice, self._make_room, progress)
        self.scratch = self.enter_context(scratch_folder())
        (self.scratch / "compiled").mkdir()
        self._numbers = itertools.count()

    def open_room(
        self, environment: Environment, patchable: Collection[Path] = (), *, is_apart: bool = True
    ) -> Room:
        root, compiled = self.scratch / str(next(self._numbers)), self.scratch / "compiled"
        with self.needing_space():
            root.mkdir()
            booking = Booking(
                self._program, environment, self._folders, root, compiled, is_apart, self._is_offline
            )
            room = self._make_room(booking._replace(patchable=patchable))
            room.journal.touch()
        return room

    @contextlib.contextmanager
    def room(self, environment: Environment, patched: Patched, *, is_apart: bool = True) -> Iterator[Room]:
        room = self.open_room(environment, list(patched), is_apart=is_apart)
        with contextlib.closing(room), self.needing_space():
            room.patch(patched)
            yield room

    def start(
        self,
        room: Room,
        overlay: Overlay | None,
        words: Sequence[str],
        instrument: Instrument,
        **options: Any,
    ) -> Guest:
        variables = variables_for(instrument, room, room.journal)
        guest = room.start(overlay, words, variables=variables, **options)
        self.callback(guest.stop)  # after Ctrl-C, it may belong to another thread
        return guest

    def run(
        self,
        room: Room,
        overlay: Overlay | None,
        words: Sequence[str],
        instrument: Instrument,
        log: Log,
        device: str | None,
    ) -> Ending:
        """Raises SetupError if the script never started."""
        room.limits = log.limits
        errors = subprocess.PIPE if log.errors else subprocess.STDOUT
        guest = self.start(
            room, overlay, words, instrument, device=device, stdout=subprocess.PIPE, stderr=errors
        )
        try:
            _keep_output(guest, log)
        finally:
            guest.stop()
        events = Journal(str(room.journal)).read()
        ends = [End(*value) for name, value in events if name == "end"]
        if guest.process.returncode == NO_SPACE or is_full(str(self.scratch)):
            raise FullFolder(self.scratch.parent)
        if not ends or (ends[0].status is not None and ("started", None) not in events):
            raise guest.start_failure(log.last_words() or "it did not load gradcase")
        return self.ending(room, ends[0], events, log)

    def ending(self, room: Room, end: End, events: list[tuple[str, Any]], log: Log) -> Ending:
        errors = [value for name, value in events if name == "uncaught"]
        words = "\n".join(error["text"] for error in errors) or (log.last_words() if end.status != 0 else "")
        if end.stopped_for == "space" or (end.status and room.booking.is_apart and _NO_SPACE.search(words)):
            raise FullFolder(self.scratch.parent)
        signal = -end.status if end.status and end.status < 0 else None
        refusals = [] if signal else refusals_in(events)
        blocked = None if end.status == 0 else self.blame(room, refusals, errors, words)
        return Ending(end.status, signal, events, end, blocked)

    def blame(self, room: Room, refusals: Sequence[Any], errors: Sequence[Any], output: str) -> str | None:
        is_apart = room.booking.is_apart and room.confines
        found = blame(refusals, errors, output, is_apart=is_apart, is_offline=self._is_offline)
        return found and room.real_paths(found)

    @contextlib.contextmanager
    def needing_space(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if _NO_SPACE.search(str(error)) and (
                is_full(str(self.scratch)) or str(self.scratch) in str(error)
            ):
                raise FullFolder(self.scratch.parent) from None
            raise


def _keep_output(guest: Guest, log: Log) -> None:
    streams = [(guest.process.stdout, log.path), (guest.process.stderr, log.errors)]
    copiers = [
        threading.Thread(target=_copy, args=(stream, path.open("wb")), daemon=True)
        for stream, path in streams
        if path
    ]
    for copier in copiers:
        copier.start()
    guest.process.wait()
    for copier in copiers:
        copier.join(5)  # outside Linux, a daemon that the script left may hold the pipe


def _copy(output: IO[bytes], kept: IO[bytes]) -> None:
    """Keeps the first OUTPUT_LIMIT bytes and the end."""
    tail = bytearray()
    with contextlib.suppress(OSError), output, kept:  # a full disk is reported where the run is judged
        for line in iter(lambda: output.readline(1 << 20), b""):
            if kept.tell() < OUTPUT_LIMIT:
                kept.write(line)
            else:
                tail += line
                del tail[:-_TAIL]
        if tail:
            kept.write(b"\n[output left out]\n" + tail)
