"""Judges the script's system calls that Landlock cannot, and notes each refusal for the host.

Landlock does not cover a file's mode or times, and cannot tell the script's own server from the user's.
"""

from __future__ import annotations

import errno
import os
import queue
import threading

from gradcase.base.orphans import descendants
from gradcase.guest.warden import connections, kernel, writes
from gradcase.wire.journal import Journal
from gradcase.wire.orders import SHARED_MEMORY, Guards, Refusal


class Guard:
    def __init__(self, guards: Guards, journal: Journal) -> None:
        self._guards, self._journal = guards, journal
        self._writes = writes.Writes(guards)
        self._refused: set[Refusal] = set()

    def __enter__(self) -> Guard:
        return self

    def __exit__(self, *error: object) -> None:
        self._writes.clear_shared_memory()

    def restrict_this_thread(self) -> None:
        guards = self._guards
        listener: queue.SimpleQueue[int] = queue.SimpleQueue()
        calls = {**(writes.CALLS if guards.zones else {}), **(connections.CALLS if guards.network else {})}
        # Now, since a later thread would be restricted too.
        threading.Thread(target=lambda: self._serve(listener.get()), daemon=True).start()
        if guards.is_only_barrier and guards.zones:
            kernel.landlock([SHARED_MEMORY, *(path for path, is_open in guards.zones.items() if is_open)])
            calls["kill"] = None  # Landlock covers signals only from Linux 6.12
        try:
            listener.put(kernel.watch(calls))
        except OSError as error:
            if guards.is_needed:
                raise OSError(f"this kernel does not let gradcase watch system calls: {error}") from None

    def _serve(self, listener: int) -> None:
        for ticket, call in kernel.waiting_calls(listener):
            try:
                error = self._judge(call)
            except Exception as failure:  # its arguments cannot be read, or a file cannot be copied
                error = (getattr(failure, "errno", None) or errno.EACCES) * self._guards.is_needed
            kernel.answer(listener, ticket, error)

    def _judge(self, call: kernel.Call) -> int:
        """The error for the caller, or 0."""
        if call.name in writes.CALLS:
            path = self._writes.forbidden_path(call)
            if path and "/__pycache__" in path:  # Python does without
                return errno.EROFS
            return self._refuse(Refusal("write", path), errno.EROFS) if path else 0
        if call.name == "kill":
            return self._judge_signal(call.integer(0), call.integer(1))
        for peer in connections.peers(call):
            refusal = Refusal("connection", peer.name)
            if peer.error:
                return self._refuse(refusal, peer.error) if peer.is_worth_telling else peer.error
            if refusal in self._refused:  # the script's own server was not up yet
                self._refused.remove(refusal)
                self._journal.write("granted", refusal)
        return 0

    def _judge_signal(self, target: int, number: int) -> int:
        """A negative target is a group, and -1 is every process."""
        is_foreign = target == -1 or (
            os.path.exists(f"/proc/{abs(target)}") and abs(target) not in descendants()
        )
        return self._refuse(Refusal("signal", str(target)), errno.EPERM) if number and is_foreign else 0

    def _refuse(self, refusal: Refusal, error: int) -> int:
        self._refused.add(refusal)
        self._journal.write("refused", refusal)
        return error
