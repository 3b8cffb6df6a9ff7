"""The host's end of a guest that has imported torch, and runs one script again and again by forking."""

from __future__ import annotations

import json
import subprocess
from pathlib import Path
from typing import Mapping, Sequence

from gradcase.environments.locks.schema import Overlay
from gradcase.environments.protocol import Environment
from gradcase.guest import journal
from gradcase.launch.guest import Guest
from gradcase.launch.script import Ending, Instrument, Log, variables_for


class ForkedScript:
    def __init__(
        self,
        environment: Environment,
        overlay: Overlay | None,
        arguments: Sequence[str],
        variables: Mapping[str, str],
        device: str | None,
        folder: Path,
    ) -> None:
        """Returns at once. The runs may write to `folder`."""
        self._environment, self._journal = environment, folder / "journal"
        self._journal.touch()
        server = variables_for(
            Instrument("gradcase.guest.rehearsal.forking", {}, variables), environment, self._journal
        )
        self._guest = Guest(
            environment,
            overlay,
            arguments,
            device=device,
            variables=server,
            writable=[folder],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )
        self._is_ready = False

    def run(self, instrument: Instrument, log: Log) -> Ending | None:
        """None if the guest is gone."""
        requests, replies, visible = (
            self._guest.process.stdin,
            self._guest.process.stdout,
            self._environment.visible,
        )
        assert requests and replies and log.errors
        self._is_ready = self._is_ready or any(line == b"ready\n" for line in replies)
        self._journal.write_bytes(b"")
        variables = journal.settings(visible(self._journal), instrument.module, instrument.options)
        try:
            requests.write(
                json.dumps([variables, visible(log.path), visible(log.errors), log.timeout]).encode() + b"\n"
            )
            requests.flush()
            status = json.loads(replies.readline())
        except (OSError, ValueError):
            return None
        return Ending(status, None, journal.Journal(str(self._journal)).read())

    def close(self) -> None:
        self._guest.stop()
