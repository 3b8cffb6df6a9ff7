"""Starts the script under its guards, and stays until the script, or the host, is gone."""

from __future__ import annotations

import contextlib
import json
import os
import queue
import subprocess
import sys
import threading
from typing import IO, Any, Callable, Sequence

from gradcase.base.orphans import adopt_orphans, die_with_parent, kill_descendants
from gradcase.guest.warden.attending import attend
from gradcase.wire.journal import Journal
from gradcase.wire.orders import NO_SPACE, Guards, Limits, Orders


def main(arguments: Sequence[str]) -> None:
    orders = Orders(*json.loads(arguments[0]))
    journal, guards = Journal(orders.journal), Guards(*orders.guards)
    if orders.doorbell is not None:
        with open(orders.doorbell, "wb") as doorbell:
            doorbell.write(b"\n")
    adopt_orphans()
    with contextlib.ExitStack() as at_end:
        restrict: Callable[[], None] = lambda: None  # noqa: E731
        if sys.platform == "linux" and (guards.zones or guards.network):
            from gradcase.guest.warden.guarding import Guard

            restrict = at_end.enter_context(Guard(guards, journal)).restrict_this_thread
        script = _start(arguments[1:], orders, restrict)
        at_end.callback(kill_descendants, script.pid)
        host_is_gone = threading.Event()
        threading.Thread(target=_follow_host, args=(script.stdin, host_is_gone), daemon=True).start()
        end = attend(script.pid, script.poll, journal, Limits(*orders.limits), host_is_gone.is_set)
    with contextlib.suppress(OSError):  # the folder is full, which the status then tells
        journal.write("end", end)
    os._exit(NO_SPACE if end.stopped_for == "space" else 0)


def _start(command: Sequence[str], orders: Orders, restrict: Callable[[], None]) -> subprocess.Popen[bytes]:
    """Restrictions hold for one thread and its children, so the other threads stay free to judge."""
    started: queue.SimpleQueue[Any] = queue.SimpleQueue()

    def start() -> None:
        try:
            restrict()
            script = subprocess.Popen(
                command,
                cwd=orders.directory,
                stdin=subprocess.PIPE if orders.passes_input else subprocess.DEVNULL,
                bufsize=0,
                start_new_session=True,
                preexec_fn=die_with_parent if os.name == "posix" else None,
            )
        except OSError as error:
            started.put(error)
        else:
            started.put(script)
            threading.Event().wait()  # to the kernel, this thread is the script's parent

    threading.Thread(target=start, daemon=True).start()
    if isinstance(script := started.get(), OSError):
        sys.exit(str(script))
    assert isinstance(script, subprocess.Popen)
    return script


def _follow_host(script_input: IO[bytes] | None, host_is_gone: threading.Event) -> None:
    """Standard input ends when the host does, however it dies, and through a container engine too."""
    with contextlib.suppress(OSError):
        while chunk := os.read(0, 1 << 16):
            if script_input:
                script_input.write(chunk)
    host_is_gone.set()
