"""Running a script on one release, and keeping its output."""

from __future__ import annotations

import ast
import contextlib
import itertools
import os
import re
import signal
import subprocess
import threading
import uuid
from pathlib import Path
from typing import IO, Iterable, Literal, NamedTuple, Sequence

import msgspec

from gradcase import releases, scripts
from gradcase.environments.protocol import Environment, Launch
from gradcase.errors import InputError
from gradcase.locks.schema import Overlay
from gradcase.orphans import die_with_parent
from gradcase.trying.errors import Frame, ScriptError, find_obstacle, normalise
from gradcase.workspace import PACKAGE

OUTPUT_LIMIT = 10_000_000
_TAIL = 100_000


class Script(NamedTuple):
    path: Path
    source: str
    arguments: Sequence[str]
    requirements: Sequence[str]
    """From its PEP 723 block."""


def read_script(path: Path, arguments: Sequence[str]) -> Script:
    source = scripts.read_source(path)
    dependencies = (scripts.script_block(path, source) or {}).get("dependencies", [])
    if not isinstance(dependencies, list) or not all(isinstance(entry, str) for entry in dependencies):
        raise InputError(
            f"{path}: `dependencies` is not a list of strings.", 'Write it as ["einops==0.4.1"].'
        )
    return Script(path, source, arguments, dependencies)


class Run(NamedTuple):
    torch: str
    outcome: Literal["ok", "error", "n/a", "crash", "timeout", "setup-failed"]
    detail: str = ""
    error: ScriptError | None = None
    place: Frame | None = None
    """The script's own last line in the traceback."""
    log: Path | None = None
    missing_package: bool = False

    @property
    def failed(self) -> bool:
        return self.outcome in ("error", "crash", "timeout")

    @property
    def answered(self) -> bool:
        return self.failed or self.outcome == "ok"

    @property
    def behaviour(self) -> tuple[object, ...]:
        """Equal for releases that behave alike."""
        if self.error:
            return self.outcome, normalise(self.detail), self.place and self.place.line
        return self.outcome, self.detail


class Stretch(NamedTuple):
    label: str
    runs: list[Run]


def stretches(runs: Iterable[Run], pinned: Sequence[str]) -> list[Stretch]:
    """Runs in a row that behave alike. A label has a dash only where every release between was run."""
    found = []
    for _, alike in itertools.groupby(
        sorted(runs, key=lambda r: releases.numeric(r.torch)), lambda r: r.behaviour
    ):
        members = list(alike)
        unbroken = itertools.groupby(enumerate(members), lambda pair: pinned.index(pair[1].torch) - pair[0])
        spans = [[releases.minor(run.torch) for _, run in span] for _, span in unbroken]
        found.append(Stretch(", ".join(map(releases.span, spans)), members))
    return found


def run_script(
    script: Script,
    torch: str,
    environment: Environment,
    overlay: Overlay | None,
    *,
    device: str,
    timeout: int,
    log: Path,
) -> Run:
    mark = uuid.uuid4().hex
    search_path = [
        environment.visible(PACKAGE / "worker" / "script_hook"),
        environment.libraries(overlay) if overlay else None,
    ]
    variables = {
        "GRADCASE_MARK": mark,
        "PYTHONPATH": ":".join(filter(None, search_path)),
        "PYTHONUNBUFFERED": "1",
    }
    launch = environment.launch(
        overlay, {**variables, **({"CUDA_VISIBLE_DEVICES": ""} if device == "cpu" else {})}
    )
    visible_script = environment.visible(script.path.absolute())
    status, report = _execute(launch, [visible_script, *script.arguments], timeout, log, mark.encode())
    if status is None:
        return Run(torch, "timeout", f"stopped after {timeout} s", log=log)
    if status == 0:
        return Run(torch, "ok", log=log)
    if not report:
        # A container engine passes a signal on as 128 plus its number.
        number = -status if status < 0 else status - 128 if launch.stop_command and 128 < status < 160 else 0
        if number:
            return Run(torch, "crash", f"killed by a signal: {signal.strsignal(number)}", log=log)
        return Run(torch, "error", f"exited with status {status}", log=log)
    error = msgspec.json.decode(report, type=ScriptError)
    own_folder = visible_script.rpartition("/")[0]
    parses = bool(error.unparsed) and _parses(
        str(error.unparsed).replace(own_folder, str(script.path.absolute().parent), 1)
    )
    if obstacle := find_obstacle(error, script.source, parses):
        return Run(torch, "n/a", obstacle.reason, log=log, missing_package=obstacle.missing_package)
    error = msgspec.structs.replace(error, frames=[_shorten(frame, own_folder) for frame in error.frames])
    place = next((frame for frame in reversed(error.frames) if frame.file == script.path.name), None)
    return Run(torch, "error", error.headline, error, place, log)


def _parses(file: str) -> bool:
    try:
        ast.parse(Path(file).read_bytes())
    except (SyntaxError, ValueError):
        return False
    except OSError:
        pass  # a library's file, inside a container
    return True


def _shorten(frame: Frame, own_folder: str) -> Frame:
    """The traceback may be pasted into a public report."""
    in_environment = re.sub(r".*/(site-packages|envs/libraries-\w+|lib/python[\d.]+)/", "", frame.file)
    return frame._replace(file=in_environment.removeprefix(f"{own_folder}/"))


def _execute(
    launch: Launch, arguments: list[str], timeout: int, log: Path, mark: bytes
) -> tuple[int | None, bytes]:
    """The exit status, or None after the time limit, and the hook's report."""
    process = subprocess.Popen(
        [*launch.command, *arguments],
        env=launch.variables,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,
        preexec_fn=die_with_parent if os.name == "posix" else None,
    )
    reports: list[bytes] = []
    copier = threading.Thread(target=_copy, args=(process.stdout, log, mark, reports), daemon=True)
    copier.start()
    status = None
    try:
        with contextlib.suppress(subprocess.TimeoutExpired):
            status = process.wait(timeout)
    finally:
        if launch.stop_command:
            subprocess.run(launch.stop_command, capture_output=True)
        else:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
        process.wait()
    copier.join(5)  # a daemon that the script left may hold the pipe
    return status, reports[-1] if reports else b""


def _copy(output: IO[bytes], log: Path, mark: bytes, reports: list[bytes]) -> None:
    """Keeps the first OUTPUT_LIMIT bytes and the end, and takes the hook's line out."""
    tail = bytearray()
    with output, log.open("wb") as kept:
        for line in iter(lambda: output.readline(1 << 20), b""):
            if line.startswith(mark):
                reports.append(line[len(mark) :])
            elif kept.tell() < OUTPUT_LIMIT:
                kept.write(line)
            else:
                tail += line
                del tail[:-_TAIL]
        if tail:
            kept.write(b"\n[output left out]\n" + tail)
