"""One script's runs across releases: each release is prepared, run once and remembered."""

from __future__ import annotations

import tempfile
from pathlib import Path
from typing import Callable, Sequence

from gradcase.environments import gpu
from gradcase.environments.protocol import Backend
from gradcase.environments.store import Store
from gradcase.errors import InputError, SetupError
from gradcase.locking import adhoc
from gradcase.locking.solvers import Unsolvable
from gradcase.locks.schema import ColumnLock, Overlay
from gradcase.trying.runs import Run, Script, run_script
from gradcase.workspace import cache_directory


class Trial:
    def __init__(
        self,
        script: Script,
        requirements: Sequence[str],
        columns: Sequence[ColumnLock],
        backend: Backend,
        *,
        device: str,
        timeout: int,
        prune: bool,
        approve_download: Callable[[int], None],
        on_run: Callable[[Run], None],
    ) -> None:
        self.script = script
        self.requirements = adhoc.without_column_packages(requirements)
        self.columns = {column.torch: column for column in columns}
        self.runs: dict[str, Run] = {}
        self.overlays: dict[str, Overlay | None] = {}
        self._backend = backend
        self._store = Store(cache_directory())
        self._device, self._timeout, self._prune = device, timeout, prune
        self._approve_download, self._on_run = approve_download, on_run
        self._gpus = gpu.find_gpus() if device == "cuda" else []
        self._approved: set[str] = set()
        self._unable: dict[str, Run] = {}
        (cache_directory() / "tries").mkdir(parents=True, exist_ok=True)
        self.logs = Path(
            tempfile.mkdtemp(prefix=f"{script.path.stem[:40]}-", dir=cache_directory() / "tries")
        )

    def installed(self) -> set[str]:
        return {torch for torch, column in self.columns.items() if self._backend.has(column, [])}

    def run_all(self, chosen: Sequence[str]) -> None:
        self._approve(chosen)
        for torch in chosen:
            self.run(torch)

    def run(self, torch: str) -> Run:
        if torch not in self.runs:
            self._approve([torch])
            self.runs[torch] = self._unable.get(torch) or self._run(self.columns[torch])
            self._on_run(self.runs[torch])
        return self.runs[torch]

    def _approve(self, chosen: Sequence[str]) -> None:
        wanted = []
        for torch in set(chosen) - self._approved:
            self._approved.add(torch)
            if self._resolve(self.columns[torch]):
                wanted.append((self.columns[torch], self._overlays(torch)))
        self._approve_download(self._backend.download_size(wanted))

    def _resolve(self, column: ColumnLock) -> bool:
        """False if the release is already known to give no answer."""
        try:
            gpu.require_drivable(column, self._gpus)
            self.overlays[column.torch] = adhoc.resolve(self.requirements, column, self._store)
        except Unsolvable as refusal:
            if "not found in the package registry" in " ".join(str(refusal).split()):
                raise InputError(
                    f"A requirement does not exist:\n{str(refusal).strip()}", "Check its name."
                ) from None
            reason = f"no wheels of {', '.join(self.requirements)} fit this release's Python {column.python}"
            self._unable[column.torch] = Run(column.torch, "n/a", reason)
        except SetupError as error:
            self._unable[column.torch] = Run(column.torch, "setup-failed", str(error))
        return column.torch not in self._unable

    def _overlays(self, torch: str) -> list[Overlay]:
        return list(filter(None, [self.overlays[torch]]))

    def _run(self, column: ColumnLock) -> Run:
        torch = column.torch
        try:
            folders = [Path.cwd(), self.script.path.absolute().parent]
            environment = self._backend.prepare(column, self._overlays(torch), folders)
            log = self.logs / f"{torch}.log"
            run = run_script(
                self.script,
                torch,
                environment,
                self.overlays[torch],
                device=self._device,
                timeout=self._timeout,
                log=log,
            )
            if run.outcome in ("n/a", "crash"):
                environment.check(self.overlays[torch])
        except SetupError as error:
            run = Run(torch, "setup-failed", str(error))
        if self._prune:
            self._backend.remove(column, self._overlays(torch), [])
        return run
