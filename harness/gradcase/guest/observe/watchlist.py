"""The saved tensors that are alive, and who is to blame when one changes.

A change is put down to a line only if the tensor was seen unchanged when that line began.
Otherwise all that is known is a range: the last look that found it unchanged, and this one.
"""

from __future__ import annotations

import collections
import itertools
import threading
from types import FrameType
from typing import Any, Callable, Iterable, NamedTuple, Tuple

from gradcase.base.places import Place
from gradcase.guest.observe.frames import Stack, capture, outside_torch, place_of
from gradcase.guest.torch_api import memory, python
from gradcase.guest.torch_api.tensors import version

_SHARED_BYTES = 256 << 20  # the most to read, at one look, of tensors with a known hidden alias
_COST_OF_A_READ = 32 << 10  # the fixed cost of one fingerprint, in bytes
_SECOND_LOOKS = 3
_WRITES_KEPT = 8
_MOST_COPIES = 256  # while more tensors than this are watched, a small one gets a checksum too

Moment = Tuple[int, Place]  # a tick of the watchlist's clock, and the line that was running


class Write(NamedTuple):
    """Either a stack or a range."""

    stack: Stack | None
    between: tuple[Place, Place] | None = None
    method: str | None = None


class Turn:
    """A stretch in which one line of one thread ran, and no other line that is traced."""

    __slots__ = ("budget", "frame", "line", "method", "names_a_writer", "start")

    def __init__(
        self,
        frame: FrameType,
        start: float,
        *,
        budget: int = 0,
        names_a_writer: bool = False,
        method: str | None = None,
    ) -> None:
        self.frame = frame
        self.line = frame.f_lineno
        self.start = start
        self.budget = budget  # bytes of contents to compare at each end
        self.names_a_writer = names_a_writer
        self.method = method


class Watched:
    """One tensor, as autograd saved it once or as the program kept it. One is made for every save."""

    fingerprint: memory.Fingerprint | None = None
    copied_from = 0  # the address of the first element, if the fingerprint is a copy of the bytes
    writes: tuple[Write, ...] = ()  # those that raised the version
    hidden_write: Write | None = None  # the one that changed the contents and not the version
    claims = 0  # writes under way, whose thread will take the blame itself
    output_of: str | None = None  # the node that saved it, if that node also made it
    position = 0  # among that node's outputs
    source = 0  # tells apart the tensors that share a storage
    had_a_node = False  # and is held as it is, so that detach_() would show
    used = was_reported = False
    on_hidden_write: Callable[[Turn | None], None] | None = None  # set only if the program kept it
    since: int
    version_seen: Moment
    contents_seen: Moment

    def __init__(self, tensor: Any, saved: Stack, address: int) -> None:
        self.tensor = tensor
        self.saved = saved
        self.address = address
        self.version = self.last_version = version(tensor)


class Watchlist:
    def __init__(self, on_first: Callable[[], None]) -> None:
        self.alive: dict[Watched, None] = {}
        self.turns: dict[int, Turn | None] = {}  # by thread; None while its line is of no interest
        self.doubted: dict[Watched, None] = {}  # to be looked at after every line
        self.now = itertools.count(1).__next__
        self._on_first = on_first
        self._by_address: dict[int, dict[Watched, None]] = {}
        self.shared: dict[Watched, None] = {}
        self._doubted_places: dict[Place, int] = collections.Counter()
        self._versions_seen = (0, Place("", 0))

    def add(self, watched: Watched, *, with_contents: bool) -> None:
        if with_contents and watched.address:
            copy = memory.copy_of_bytes(watched.tensor) if len(self.alive) < _MOST_COPIES else None
            if copy is None:
                watched.fingerprint = memory.fingerprint(watched.tensor)
            else:
                watched.fingerprint, watched.copied_from = copy, watched.tensor.data_ptr()
        if not self.alive:
            self._on_first()
        place = watched.saved.outside_torch
        watched.since = self.now()
        watched.version_seen = watched.contents_seen = (watched.since, place)
        self.alive[watched] = None
        self._by_address.setdefault(watched.address, {})[watched] = None
        if self._doubted_places and 0 < self._doubted_places.get(place, 0) <= _SECOND_LOOKS:
            self.doubted[watched] = None

    def remove(self, watched: Watched) -> None:
        self.alive.pop(watched, None)
        if self.doubted or self.shared:
            self.doubted.pop(watched, None)
            self.shared.pop(watched, None)
        if aliases := self._by_address.get(watched.address):
            aliases.pop(watched, None)
            if not aliases:
                self._by_address.pop(watched.address, None)

    def holds(self, address: int) -> bool:
        return address in self._by_address

    def at(self, address: int) -> list[Watched]:
        return list(self._by_address.get(address, ())) if address else []

    def share(self, aliases: Iterable[Watched]) -> None:
        """These have an alias that does not share their version counter."""
        self.shared.update(dict.fromkeys(aliases))

    def doubt(self, watched: Watched) -> None:
        """A write to it was missed. Follow the next tensors that the same line saves more closely."""
        self._doubted_places[watched.saved.outside_torch] += 1

    def claim(self, aliases: list[Watched]) -> list[Watched]:
        """This thread is about to call something that may write to these."""
        for watched in aliases:
            self.update(watched)
            watched.claims += 1
        return aliases

    def settle(self, claimed: list[Watched], aliases: list[Watched], call: Turn) -> None:
        """The call is over, and any change in `aliases` is its doing."""
        for watched in dict.fromkeys(claimed + aliases):
            self._compare(watched, call, None)
        for watched in claimed:
            watched.claims -= 1

    def update(self, watched: Watched) -> None:
        """Look at one tensor in the middle of a line."""
        if not watched.claims:
            self._compare(watched, self.turns.get(threading.get_ident()), None)

    def blame_running_line(self, watched: Watched, frame: FrameType) -> None:
        """The line has just written to it. If nothing else has, that write is the one."""
        if not watched.claims and version(watched.tensor) == watched.last_version + 1:
            self._compare(watched, Turn(frame, 0, names_a_writer=True), None)

    def look(self, finished: Turn | None, upcoming: Turn | None) -> None:
        """Look at all tensors between two lines: at every version, and at what contents the budget allows."""
        turn = upcoming or finished
        assert turn is not None
        moment = (self.now(), place_of(turn.frame, turn.line))
        alive = list(self.alive)
        budget = max(finished.budget if finished else 0, turn.budget)
        chosen = [watched for watched in alive if version(watched.tensor) != watched.last_version]
        chosen += [*self.doubted, *_within(list(self.shared), _SHARED_BYTES), *_within(alive, budget)]
        for watched in dict.fromkeys(chosen):
            if not watched.claims:
                self._compare(watched, finished, moment)
        self._versions_seen = moment

    def _compare(self, watched: Watched, turn: Turn | None, moment: Moment | None) -> None:
        tensor = watched.tensor
        if tensor is None:
            return
        moment = moment or (self.now(), _here())
        now = version(tensor)
        if now != watched.version:
            if now != watched.last_version and len(watched.writes) < _WRITES_KEPT:
                seen = max(watched.version_seen, self._versions_seen)
                watched.writes += (self._blame(turn, seen, moment),)
        elif watched.fingerprint is not None:
            is_unchanged = memory.matches(tensor, watched.fingerprint)
            if is_unchanged is None:
                return
            if is_unchanged:
                watched.hidden_write = None  # never changed, or put back in time, as FSDP does
            elif watched.hidden_write is None:
                undone = watched.writes[-1:]  # a version can be set back
                watched.hidden_write = (
                    undone[0] if undone else self._blame(turn, watched.contents_seen, moment)
                )
                if watched.on_hidden_write:
                    watched.on_hidden_write(turn)
            watched.writes = ()
            watched.contents_seen = moment
        watched.last_version = now
        watched.version_seen = moment

    def _blame(self, turn: Turn | None, seen: Moment, moment: Moment) -> Write:
        seen_at, seen_place = seen
        if turn is None or not turn.names_a_writer:
            turn = self._only_suspect(turn)
        if turn is None:
            return Write(None, (seen_place, moment[1]))
        if seen_at < turn.start:
            return Write(None, (seen_place, place_of(turn.frame, turn.line)))
        return Write(capture(turn.frame, turn.line, whole=True), method=turn.method)

    def _only_suspect(self, turn: Turn | None) -> Turn | None:
        """`turn`, unless another traced thread is running and could have been the writer."""
        if len(self.turns) < 2:
            return turn
        files = {thread: frame.f_code.co_filename for thread, frame in python.frames_by_thread().items()}
        rivals = [
            rival
            for thread, rival in list(self.turns.items())
            if thread != threading.get_ident()
            and thread in files
            and not files[thread].endswith(python.WAITING_ROOMS)
        ]
        writers = [rival for rival in rivals if rival and rival.names_a_writer]
        if len(writers) == 1:
            return writers[0]
        return None if rivals else turn


def _within(candidates: list[Watched], budget: int) -> list[Watched]:
    """The oldest that fit, so that both ends of a line choose alike."""
    chosen = []
    for watched in candidates if not memory.is_jit_tracing() else ():
        if budget < _COST_OF_A_READ:
            break
        if watched.fingerprint is None or watched.tensor is None:
            continue
        cost = watched.tensor.numel() * watched.tensor.element_size() + _COST_OF_A_READ
        if cost <= budget:
            budget -= cost
            chosen.append(watched)
    return chosen


def _here() -> Place:
    caller = python.frame(1)
    return place_of(outside_torch(caller) or caller)
