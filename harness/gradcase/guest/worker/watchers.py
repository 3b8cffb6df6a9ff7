"""Watchers: children of the server that each see one group at a time through.

They are kept for the next group, since forking a process that holds torch costs as much as a small case.
No case's code runs in one.
"""

from __future__ import annotations

import contextlib
import functools
import json
import os
import signal
import sys
from typing import Any

from gradcase.base.orphans import die_with_parent
from gradcase.guest.worker import groups, isolation


class Watcher:
    def __init__(self) -> None:
        inbox, self._requests = os.pipe()
        isolation.private_descriptors.add(self._requests)
        self._pid, self.channel = isolation.fork(functools.partial(_watch_groups, inbox))
        isolation.private_descriptors.add(self.channel)
        os.close(inbox)
        self._received = b""
        self.group: dict[str, Any] | None = None
        self.alive = True

    def take(self, group: dict[str, Any]) -> None:
        self.group, self._received = group, b""
        with contextlib.suppress(BrokenPipeError):  # `read` then finds it dead
            isolation.send(self._requests, group)

    def read(self) -> dict[str, Any] | None:
        """The reply for the host, once every task has reported or the watcher has died."""
        chunk = os.read(self.channel, 1 << 20)
        self._received += chunk
        if not chunk:
            self.stop()
        lines = self._received.split(b"\n")[:-1]
        if not self.group or (self.alive and len(lines) < len(self.group["tasks"])):
            return None
        group, self.group = self.group, None
        return {"id": group["id"], "reports": list(map(json.loads, lines))}

    def stop(self) -> None:
        self.alive = False
        os.kill(self._pid, signal.SIGTERM)
        os.waitpid(self._pid, 0)
        isolation.clear_after(self._pid)
        for descriptor in (self._requests, self.channel):
            isolation.private_descriptors.remove(descriptor)
            os.close(descriptor)


def _watch_groups(inbox: int, channel: int) -> None:
    isolation.private_descriptors.add(inbox)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    die_with_parent(signal.SIGTERM)
    with contextlib.suppress(SystemExit), open(inbox, "rb") as requests:
        for line in requests:
            groups.run(json.loads(line), channel)
