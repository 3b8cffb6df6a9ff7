"""A guest: one Python process in an environment. Every other module starts its guests through this one."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
from pathlib import Path
from typing import Any, Mapping, Sequence

from gradcase.base import storage
from gradcase.base.errors import SetupError
from gradcase.base.package import GUEST
from gradcase.base.workspace import cache_directory
from gradcase.environments.locks.schema import Overlay
from gradcase.environments.protocol import Environment


def bytecode_folder() -> Path:
    """For the guest's own code, which takes about as long to compile as an old torch takes to import."""
    return cache_directory() / "sources" / storage.digest(str(GUEST)) / "__pycache__"


def bytecode_variables() -> dict[str, str]:
    with contextlib.suppress(OSError):
        bytecode_folder().mkdir(parents=True, exist_ok=True)
        return {"GRADCASE_BYTECODE": str(bytecode_folder())}
    return {}


class Guest:
    def __init__(
        self,
        environment: Environment,
        overlay: Overlay | None,
        arguments: Sequence[str],
        *,
        device: str | None = None,
        variables: Mapping[str, str] | None = None,
        writable: Sequence[Path] = (),
        foreground: bool = False,
        **popen: Any,
    ) -> None:
        """Only a guest in the `foreground` has the terminal, and so gets Ctrl-C itself."""
        self._environment, self._overlay, self._foreground = environment, overlay, foreground
        self._stopped = False
        hidden_gpus = {"CUDA_VISIBLE_DEVICES": ""} if device == "cpu" else {}
        self._launch = launch = environment.launch(overlay, {**(variables or {}), **hidden_gpus}, writable)
        try:
            self.process: subprocess.Popen[bytes] = subprocess.Popen(
                [*launch.command, *arguments], env=launch.variables, start_new_session=not foreground, **popen
            )
        except OSError as error:
            raise self.start_failure(str(error)) from None

    @property
    def fatal_signal(self) -> int | None:
        status = self.process.returncode
        if self._launch.stop_command and 128 < status < 160:  # as a container engine passes it on
            return status - 128
        return -status if status < 0 else None

    def stop(self) -> None:
        """Ends the guest, its container and, unless it is in the foreground, its process group."""
        if self._stopped:
            return
        self._stopped = True
        if self._launch.ends_with_input and self.process.stdin:
            with contextlib.suppress(OSError, subprocess.TimeoutExpired):
                self.process.stdin.close()
                self.process.wait(30)
        if self._launch.stop_command:
            subprocess.run(self._launch.stop_command, capture_output=True)
        elif os.name == "nt":  # a virtual environment's python.exe only starts the real one
            if self.process.poll() is None:
                subprocess.run(["taskkill", "/F", "/T", "/PID", str(self.process.pid)], capture_output=True)
        elif not self._foreground:
            # macOS refuses a group that has only ended processes.
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self.process.pid, signal.SIGKILL)
        self.process.kill()
        self.process.wait()

    def start_failure(self, complaint: str) -> SetupError:
        """For a guest that never reported. If its environment is damaged, that is raised instead."""
        self._environment.check(self._overlay)
        lines = [line for line in complaint.splitlines() if line.strip()] or ["it exited without a word"]
        if self._launch.stop_command:
            return SetupError(  # Docker ends its message with a line of advice
                f"The container could not be started: {' '.join(lines[-2:])}",
                "Check that your engine can run containers, and may read the folder of your files.",
            )
        return SetupError(
            f"Python could not be started with torch: {lines[-1]}",
            "The interpreter must be Python 3.8 or newer, able to `import torch`, "
            "and no wrapper that passes -I, -E or -S.",
        )
