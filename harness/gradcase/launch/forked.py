"""The host's end of a confined guest that has imported torch, and forks for each run of one script."""

from __future__ import annotations

import json
import subprocess
from pathlib import Path
from typing import Any, Collection, Mapping

from gradcase.environments.locks.schema import Overlay
from gradcase.environments.protocol import Environment
from gradcase.launch.confinement.runs import Confinement, Log
from gradcase.launch.script import Ending, Instrument
from gradcase.wire import journal
from gradcase.wire.orders import End


class ForkedScript:
    def __init__(
        self,
        confinement: Confinement,
        environment: Environment,
        overlay: Overlay | None,
        patchable: Collection[Path],
        variables: Mapping[str, str],
        device: str | None,
    ) -> None:
        """Returns before torch is imported."""
        self._confinement = confinement
        self.room = room = confinement.open_room(environment, patchable)
        room.passes_input = True
        room.patch({})
        server = Instrument("gradcase.guest.script.forking", {"surroundings": room.surroundings()}, variables)
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        self._guest = confinement.start(
            room, overlay, room.program.words(room), server, device=device, **streams
        )
        self._is_ready = False

    def wait_until_ready(self) -> bool:
        assert self._guest.process.stdout
        self._is_ready = self._is_ready or any(line == b"ready\n" for line in self._guest.process.stdout)
        return self._is_ready

    def run(self, instrument: Instrument, log: Log) -> Ending | None:
        """None if the guest is gone."""
        room = self.room
        assert log.errors
        room.journal.write_bytes(b"")
        variables = journal.settings(room.visible(room.journal), instrument.module, instrument.options)
        end = self._ask("run", variables, room.visible(log.path), room.visible(log.errors), log.limits)
        return end and self._confinement.ending(
            room, End(*end), journal.Journal(str(room.journal)).read(), log
        )

    def tidy(self) -> bool:
        """Whether the last run has now left no trace that the next one could find."""
        leftovers = self.room.leftovers()
        return leftovers is not None and bool(self._ask("tidy", *leftovers))

    def _ask(self, *request: object) -> Any:
        requests, replies = self._guest.process.stdin, self._guest.process.stdout
        assert requests and replies
        try:
            requests.write(json.dumps(request).encode() + b"\n")
            requests.flush()
            return json.loads(replies.readline())
        except (OSError, ValueError):
            return None

    def close(self) -> None:
        self._guest.stop()
        self.room.close()
