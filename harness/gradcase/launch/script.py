"""A user's script in a guest, with an instrument that reports through a journal."""

from __future__ import annotations

import contextlib
import subprocess
from pathlib import Path
from typing import Any, Callable, Mapping, NamedTuple, Sequence

from gradcase.base.package import GUEST
from gradcase.base.scratch import scratch_folder
from gradcase.environments.locks.schema import Overlay
from gradcase.environments.protocol import Environment
from gradcase.launch.guest import Guest, bytecode_variables
from gradcase.wire import journal
from gradcase.wire.findings import Finding
from gradcase.wire.orders import End
from gradcase.wire.plan import Plan
from gradcase.wire.session import Session

_SECONDS_TO_END = 3
NO_TORCH = "no Python process that imports torch was seen"
UNTRACEABLE = (
    "A Python is not traced if it is older than 3.8, runs in a container or on another machine, "
    "or is started with -I, -E, -S or a PYTHONPATH that gradcase cannot restore."
)
SEEDED = {"PYTHONHASHSEED": "0"}
CONFINED = {
    "PYTHONUNBUFFERED": "1",
    "TORCH_AUTOGRAD_SHUTDOWN_WAIT_LIMIT": "0",  # torch 1.x often waits ten seconds at exit for its own thread
}


class Instrument(NamedTuple):
    module: str
    """A module of the guest, whose `start` is called with the journal and the options."""
    options: Mapping[str, Any]
    variables: Mapping[str, str] = {}


def instrument_for(plan: Plan) -> Instrument:
    variables = dict(CONFINED) if plan.surroundings else {}
    variables.update(SEEDED if plan.is_seeded else {})
    return Instrument("gradcase.guest.script.instrument", {"plan": plan}, variables)


class Terminal(NamedTuple):
    """The script has the user's input and output, and Ctrl-C ends it early."""

    to_stderr: bool = False


class Ending(NamedTuple):
    status: int | None
    """None after the time limit or Ctrl-C. What was reported until then still counts."""
    fatal_signal: int | None
    events: list[tuple[str, Any]]
    end: End | None = None
    """As the warden of a confined run saw it."""
    blocked: str | None = None
    """How the confinement made the run fail, if it did."""
    outputs: dict[str, str] = {}  # noqa: RUF012
    """Of a run whose numbers are recorded."""

    def values(self, event: str) -> list[Any]:
        return [value for name, value in self.events if name == event]


def run_in_terminal(
    environment: Environment,
    overlay: Overlay | None,
    arguments: Sequence[str],
    instrument: Instrument,
    output: Terminal,
    device: str | None,
) -> Ending:
    """As `python` would run it, with no confinement. Raises SetupError if the script never started."""
    with scratch_folder() as folder:
        path = folder / "journal"
        path.touch()
        guest = Guest(
            environment,
            overlay,
            arguments,
            device=device,
            variables=variables_for(instrument, environment, path),
            writable=[folder],
            foreground=True,
            stdout=2 if output.to_stderr else None,
        )
        try:
            status = _attend(guest)
        finally:
            guest.stop()
        ending = Ending(status, guest.fatal_signal, journal.Journal(str(path)).read())
    if status is not None and not ending.values("started"):
        raise guest.start_failure("it did not load gradcase; any message of its own is above")
    return ending


def traced_session(ending: Ending, on_host: Callable[[str], str]) -> Session:
    """All the traced processes together."""
    session = Session()
    session.backward_passes = len(ending.values("backward"))
    session.engine = next(iter(ending.values("engine")), None)
    for found in ending.values("finding"):
        session.add(Finding.from_json(found, on_host))
    for blind_spot in ending.values("unseen"):
        session.admit(blind_spot)
    if not ending.values("torch"):
        session.admit(f"anything, since {NO_TORCH}")
    return session


def variables_for(instrument: Instrument, environment: Environment, path: Path) -> dict[str, str]:
    """Those that start the instrument, with its journal at `path`."""
    settings = journal.settings(environment.visible(path), instrument.module, instrument.options)
    settings.update(bytecode_variables() if environment.provenance["backend"] != "docker" else {})
    return {**instrument.variables, **settings, "PYTHONPATH": environment.visible(GUEST / "startup")}


def _attend(guest: Guest) -> int | None:
    try:
        return guest.process.wait()
    except KeyboardInterrupt:
        # Ctrl-C has reached the script too, and it gets a moment to clean up.
        for stop in (guest.process.terminate, guest.stop):
            with contextlib.suppress(subprocess.TimeoutExpired, KeyboardInterrupt):
                guest.process.wait(_SECONDS_TO_END)
            stop()
        return None
