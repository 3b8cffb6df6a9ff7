"""Running cases on any release of their library. It removes what it has installed."""

from __future__ import annotations

import contextlib
import os
import threading
from pathlib import Path
from typing import Callable, Iterator, Sequence

from msgspec.structs import replace

from gradcase.base.errors import SetupError
from gradcase.base.progress import Progress
from gradcase.base.scratch import scratch_folder
from gradcase.environments.local import pypi
from gradcase.environments.local.backend import LocalBackend, prefix_name
from gradcase.environments.local.store import Store
from gradcase.environments.locks.folder import LockFolder
from gradcase.environments.locks.schema import ColumnLock, Overlay
from gradcase.environments.resolving.overlays import OverlaySolver
from gradcase.environments.resolving.solvers import Unsolvable
from gradcase.jobs.ranges import index
from gradcase.jobs.ranges.recipes import Recipe
from gradcase.launch.observations import Observation, Task
from gradcase.launch.worker import Worker, preloaded
from gradcase.results.recorded_ranges import COME_WITH_A_COLUMN


class Bench:
    """The pinned releases of torch, each imported once for all libraries."""

    def __init__(self, store: Store, locks: LockFolder, progress: Progress) -> None:
        self.backend = LocalBackend(store, progress)
        self._locks = locks
        self._were_installed = set(store.names())
        self._columns: dict[str, ColumnLock] = {}
        self._workers: dict[str, Worker] = {}
        self._guard = threading.RLock()

    def column(self, torch: str) -> ColumnLock:
        with self._guard:
            return self._columns.get(torch) or self._columns.setdefault(
                torch, self._locks.column(torch, "cpu")
            )

    def worker(self, torch: str) -> Worker:
        with self._guard:
            if torch not in self._workers:
                environment = self.backend.prepare(self.column(torch))
                self._workers[torch] = Worker(environment, "cpu", preload=preloaded(torch))
            return self._workers[torch]

    @contextlib.contextmanager
    def shelf(self) -> Iterator[Shelf]:
        # Beside the environments, so that files are linked and not copied.
        self.backend.store.root.mkdir(parents=True, exist_ok=True)
        with scratch_folder(self.backend.store.root) as folder:
            yield Shelf(self, folder)

    def close(self) -> None:
        while self._workers:
            self._workers.popitem()[1].close()
        for column in self._columns.values():
            if prefix_name(column) not in self._were_installed:
                self.backend.remove(column, ())


class _LibrariesApart(LocalBackend):
    """Keeps libraries in a store of their own, and takes torch from the usual one."""

    def __init__(self, store: Store, prefix: Callable[[ColumnLock], Path]) -> None:
        super().__init__(store)
        self._prefix = prefix

    def prefix(self, column: ColumnLock, overlay: Overlay | None = None) -> Path:
        return self._prefix(column)


class Shelf:
    """The releases of one library and what they need, in a folder that goes when the library is done."""

    def __init__(self, bench: Bench, folder: Path) -> None:
        self._bench = bench
        self._backend = _LibrariesApart(Store(folder), bench.backend.prefix)
        self._solvers: dict[str | None, OverlaySolver] = {}
        self._failed_builds: dict[object, SetupError] = {}
        pypi.keep_index_pages(self._backend.store.uv_packages, index.address())

    def solve(self, recipe: Recipe, torch: str) -> Overlay:
        """Raises Unsolvable, or SetupError if a package cannot be built."""
        column, needs = self._bench.column(torch), recipe.requirements
        solver = self._solvers.setdefault(recipe.before, OverlaySolver(self._backend.store, recipe.before))
        python = self._backend.prefix(column) / "bin" / "python"
        # A compiled part would fit one build of torch only.
        solve = solver.solve_with_python_parts if needs.python_part else solver.solve
        with self._failing_once(recipe):
            try:
                return solve(needs, column, python if needs.source else None)
            except Unsolvable as refusal:
                # One dependency without a wheel is most often plain Python. More point to a wrong Python.
                if recipe.before or len(refusal.without_wheels) != 1:
                    raise
                source = tuple(sorted({*needs.source, *refusal.without_wheels}))
                return solve(replace(needs, source=source), column, python)

    def install(self, library: str, overlay: Overlay, torch: str) -> list[Path]:
        """The library goes apart from the rest, which its other releases then share, bytecode and all."""
        folders = []
        for part in (each for each in _parts(library, overlay) if each.libraries):
            with self._failing_once(tuple(each for each in part.pypi if each.from_source) or part):
                folders.append(self._backend.libraries(part, self._bench.column(torch)))
        return folders

    @contextlib.contextmanager
    def _failing_once(self, key: object) -> Iterator[None]:
        """uv would start a failed build again for each case and each torch."""
        if key in self._failed_builds:
            raise self._failed_builds[key]
        try:
            yield
        except SetupError as error:
            self._failed_builds[key] = error
            raise

    def run(
        self, folders: Sequence[Path], overlay: Overlay, torch: str, tasks: Sequence[Task], imports: list[str]
    ) -> list[Observation]:
        column, search_path = self._bench.column(torch), os.pathsep.join(map(str, folders))
        hides_torch = any((each / name).is_dir() for each in folders for name in COME_WITH_A_COLUMN)
        if not overlay.replaces_part_of(column) and not hides_torch:
            return self._bench.worker(torch).run(tasks, search_path, imports)
        environment = self._backend.prepare(column)
        with contextlib.closing(Worker(environment, "cpu", search_path=search_path)) as worker:
            return worker.run(tasks, search_path, imports)


def _parts(library: str, overlay: Overlay) -> Iterator[Overlay]:
    for is_own in (True, False):
        pypi = tuple(package for package in overlay.pypi if (package.name == library) == is_own)
        parts = tuple(each for each in overlay.conda_python_parts if (each.name == library) == is_own)
        tools = overlay.build_tools if any(package.from_source for package in pypi) else ()
        yield replace(overlay, pypi=pypi, conda_python_parts=parts, build_tools=tools)
