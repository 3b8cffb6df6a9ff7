"""The user's choice of where to run."""

from __future__ import annotations

from typing import Mapping, NamedTuple

from gradcase.base.errors import InputError
from gradcase.base.progress import Progress
from gradcase.base.workspace import cache_directory, find_workspace
from gradcase.cases.schema import Device
from gradcase.environments.local.builds import RunInstaller, run_unconfined
from gradcase.environments.protocol import Backend


class Choice(NamedTuple):
    torch: str | None = None
    """The releases as they were typed."""
    python: str | None = None
    backend: str = "local"
    device: Device = "cpu"
    build: Device | None = None
    prune: bool = False
    allow_network: bool = False
    unconfined: bool = False

    @property
    def locked_build(self) -> Device:
        """`--build cuda --device cpu` tries the CUDA locks where there is no GPU."""
        if self.build == "cpu" and self.device == "cuda":
            raise InputError("A CPU build cannot run on --device cuda.", "Drop --build cpu.")
        return self.build or self.device

    def refuse_conflicts(self, also_pinned_only: Mapping[str, object]) -> None:
        pinned_only = {
            "--torch": self.torch,
            "--backend docker": self.backend == "docker",
            "--prune": self.prune,
            "--build": self.build,
            **also_pinned_only,
        }
        for flag, given in pinned_only.items():
            if given and self.python:
                raise InputError(
                    f"{flag} is for the pinned releases, and --python for your own.", "Drop one of them."
                )

    def make_backend(self, progress: Progress, run_builds: RunInstaller = run_unconfined) -> Backend:
        if self.backend == "docker":
            from gradcase.environments.containers.backend import DockerBackend

            return DockerBackend(find_workspace().docker, self.device, progress, self.allow_network)
        from gradcase.environments.local.backend import LocalBackend
        from gradcase.environments.local.store import Store

        return LocalBackend(Store(cache_directory(), run_builds), progress)
