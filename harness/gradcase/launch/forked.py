"""The host's end of a confined guest that has imported torch, and forks for each run of one script."""

from __future__ import annotations

import json
import subprocess
from pathlib import Path
from typing import Collection, Mapping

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
        """Returns at once."""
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
        self.is_fresh = True
        """No run has left a trace that the next one could find."""

    def wait_until_ready(self) -> bool:
        assert self._guest.process.stdout
        self._is_ready = self._is_ready or any(line == b"ready\n" for line in self._guest.process.stdout)
        return self._is_ready

    def run(self, instrument: Instrument, log: Log) -> Ending | None:
        """None if the guest is gone."""
        requests, replies, room = self._guest.process.stdin, self._guest.process.stdout, self.room
        assert requests and replies and log.errors
        room.journal.write_bytes(b"")
        variables = journal.settings(room.visible(room.journal), instrument.module, instrument.options)
        request = [variables, room.visible(log.path), room.visible(log.errors), log.limits]
        try:
            requests.write(json.dumps(request).encode() + b"\n")
            requests.flush()
            end, left_shared_memory = json.loads(replies.readline())
        except (OSError, ValueError):
            self.is_fresh = False
            return None
        self.is_fresh = room.is_untouched and not left_shared_memory
        return self._confinement.ending(room, End(*end), journal.Journal(str(room.journal)).read(), log)

    def close(self) -> None:
        self._guest.stop()
        self.room.close()
