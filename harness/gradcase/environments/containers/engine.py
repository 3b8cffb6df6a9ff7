"""Docker or podman: the few places where they differ."""

from __future__ import annotations

import os
import platform
import shutil
import subprocess

from gradcase.base.errors import InputError, SetupError


class Engine:
    def __init__(self) -> None:
        chosen = os.environ.get("GRADCASE_ENGINE", "").lower()
        if chosen not in ("", "docker", "podman"):
            raise InputError(f"GRADCASE_ENGINE is {chosen!r}.", "Set it to docker or podman.")
        wanted = [chosen] if chosen else ["docker", "podman"]
        complaints = []
        for self.program in filter(shutil.which, wanted):
            info = self.call("info")
            if not info.returncode:
                # The podman-docker package installs podman under docker's name.
                self.is_podman = "buildahVersion" in info.stdout
                self._rootless = (
                    "rootless: true" in info.stdout if self.is_podman else "rootless" in info.stdout
                )
                return
            complaints.append(
                f"{self.program} is installed, but its engine does not answer: {last_lines(info, 1)}"
            )
        raise SetupError(
            "\n".join(complaints) or f"There is no container engine: {' or '.join(wanted)} is not on PATH.",
            "Install or start Docker or podman, and check that you may use it. "
            "On Linux, --backend local needs neither.",
        )

    def call(self, *arguments: str) -> subprocess.CompletedProcess[str]:
        return subprocess.run(
            [self.program, *arguments],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
        )

    @property
    def gpu_flags(self) -> list[str]:
        return ["--device", "nvidia.com/gpu=all"] if self.is_podman else ["--gpus", "all"]

    @property
    def user_flags(self) -> list[str]:
        """Makes the process the host's user. Under a rootless engine, the container's root already is."""
        if self._rootless or not hasattr(os, "getuid"):
            return []
        return ["--user", f"{os.getuid()}:{os.getgid()}"]

    @property
    def platform_flags(self) -> list[str]:
        return [] if platform.machine().lower() in ("x86_64", "amd64") else ["--platform", "linux/amd64"]


def last_lines(finished: subprocess.CompletedProcess[str], count: int) -> str:
    lines = [line for line in (finished.stdout + finished.stderr).splitlines() if line.strip()]
    return "\n".join(lines[-count:])
