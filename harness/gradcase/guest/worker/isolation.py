"""Running a function in a child process, within limits, and leaving nothing behind."""

from __future__ import annotations

import contextlib
import json
import os
import select
import signal
import sys
import tempfile
import time
import traceback
from typing import Any, Callable, NamedTuple, NoReturn

from gradcase.base.orphans import adopt_orphans, die_with_parent, kill_descendants
from gradcase.wire.orders import SHARED_MEMORY

OUTPUT_KEPT = 4000

private_descriptors: set[int] = set()
"""Channels to the processes above. A child closes them, so a case cannot write to them."""


class Ending(NamedTuple):
    messages: list[dict[str, Any]]
    timed_out: bool
    status: int
    output: str


def send(channel: int, message: dict[str, Any]) -> None:
    with open(channel, "wb", closefd=False) as stream:
        stream.write(json.dumps(message, ensure_ascii=False).encode(errors="replace") + b"\n")


def fork(body: Callable[[int], None]) -> tuple[int, int]:
    """Start `body(channel)` in a child. Returns its pid and the channel's reading end."""
    reading, writing = os.pipe()
    sys.stdout.flush()
    sys.stderr.flush()
    pid = os.fork()
    if not pid:
        _become_child(body, reading, writing)
    os.close(writing)
    return pid, reading


def _become_child(body: Callable[[int], None], reading: int, writing: int) -> NoReturn:
    status = 1
    try:
        for descriptor in (*private_descriptors, reading):
            os.close(descriptor)
        private_descriptors.clear()
        private_descriptors.add(writing)
        body(writing)
        status = 0
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(status)


def isolate(body: Callable[[int], None], timeout: float) -> Ending:
    """Run `body(channel)` in its own session and scratch folder, then kill all that it started."""
    adopt_orphans()
    output, output_inlet = os.pipe()

    def confined(channel: int) -> None:
        os.setsid()
        die_with_parent()
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        os.dup2(output_inlet, 1)
        os.dup2(output_inlet, 2)
        os.close(output_inlet)
        os.close(output)
        os.chdir(scratch)
        os.environ["HOME"] = os.environ["TMPDIR"] = tempfile.tempdir = scratch
        body(channel)

    with tempfile.TemporaryDirectory(prefix="gradcase-") as scratch:
        pid, channel = fork(confined)
        os.close(output_inlet)
        try:
            return _watch(pid, channel, output, time.monotonic() + timeout)
        finally:
            kill_descendants(pid)
            clear_after(pid)
            os.close(channel)
            os.close(output)


def clear_after(pid: int) -> None:
    """OpenMP makes a file for each fork, and removes it only at an orderly exit."""
    with contextlib.suppress(OSError):
        os.unlink(f"{SHARED_MEMORY}/__KMP_REGISTERED_LIB_{pid}_{os.getuid()}")


def _watch(pid: int, channel: int, output: int, deadline: float) -> Ending:
    received = {channel: b"", output: b""}
    open_ends = [channel, output]
    status = None
    while time.monotonic() < deadline:
        # Pipes stay open while a stray child holds them, so the end is told by the exit.
        readable = select.select(open_ends, [], [], 0.05 if open_ends and status is None else 0.001)[0]
        for descriptor in readable:
            chunk = os.read(descriptor, 1 << 20)
            received[descriptor] += chunk
            if not chunk:
                open_ends.remove(descriptor)
        received[output] = received[output][-OUTPUT_KEPT:]
        if status is not None and channel not in readable:
            break
        if status is None:
            exited, code = os.waitpid(pid, os.WNOHANG)
            status = code if exited else None
    messages = []
    for line in received[channel].split(b"\n")[:-1]:
        with contextlib.suppress(ValueError):
            messages.append(json.loads(line))
    return Ending(messages, status is None, status or 0, received[output].decode(errors="replace"))


def describe_exit(status: int) -> str:
    if os.WIFSIGNALED(status):
        return f"the process was killed by a signal: {signal.strsignal(os.WTERMSIG(status))}"
    return f"the process exited with status {os.WEXITSTATUS(status)} before the case had finished"
