"""Where the corpus, the locks, the results and the cache are."""

from __future__ import annotations

import os
from pathlib import Path
from typing import NamedTuple

from gradcase.base.package import PACKAGE


class Workspace(NamedTuple):
    root: Path
    is_checkout: bool

    @property
    def cases(self) -> Path:
        return self.root / "cases"

    @property
    def locks(self) -> Path:
        return self.root / "locks"

    @property
    def docker(self) -> Path:
        return self.root / "docker"

    @property
    def shipped_results(self) -> Path:
        """The results that came with this corpus."""
        return self.root / "results"

    @property
    def results(self) -> Path:
        """Where a run records by default."""
        return self.shipped_results if self.is_checkout else Path.cwd() / "gradcase-results"


def find_workspace() -> Workspace:
    """The checkout that holds the working directory, or else the corpus that came with the package."""
    here = Path.cwd()
    for folder in (here, *here.parents):
        if (folder / "locks" / "columns.toml").is_file() and (folder / "cases").is_dir():
            return Workspace(folder, is_checkout=True)
    bundled = PACKAGE / "bundled"
    # An editable install has no bundled copy, and reads its source tree.
    return Workspace(bundled if bundled.is_dir() else PACKAGE.parents[1], is_checkout=False)


def cache_directory() -> Path:
    import platformdirs  # absent on Python 3.8, where nothing needs the cache

    chosen = os.environ.get("GRADCASE_CACHE")
    return Path(chosen).expanduser().resolve() if chosen else platformdirs.user_cache_path("gradcase")


def library_root(path: Path) -> Path | None:
    """The folder of installed packages that holds `path`, if one does."""
    for folder in path.parents:
        is_overlay = folder.parent == cache_directory() / "envs"
        is_target = (
            folder != Path.cwd() and folder not in Path.cwd().parents and any(folder.glob("*.dist-info"))
        )
        if folder.name in ("site-packages", "dist-packages") or is_overlay or is_target:
            return folder
    return None
