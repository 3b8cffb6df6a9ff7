"""Installing locked PyPI packages with uv, without resolving."""

from __future__ import annotations

import json
import os
import re
import tempfile
from pathlib import Path
from typing import Callable, Mapping, NamedTuple, Sequence

import uv

from gradcase.environments.local import registries
from gradcase.environments.local.builds import RunInstaller, run_unconfined
from gradcase.environments.locks.schema import PypiPackage

WHEEL_PLATFORM = "x86_64-manylinux_2_28"
_KEEPS_PAGES = "keep-pages.toml"
# Found once, under the import lock: the search reads sysconfig, whose first use is not thread-safe.
_UV = uv.find_uv_bin()


class Finished(NamedTuple):
    returncode: int
    stdout: str
    stderr: str
    locate: Callable[[str], Path]
    """The file that a path in its output means."""


def run_uv(
    arguments: Sequence[str],
    files: Mapping[str, str],
    cache: Path,
    result: str | None = None,
    directory: Path | None = None,
    run: RunInstaller = run_unconfined,
    target: Path | None = None,
) -> Finished:
    """Run uv in `directory`, or in a folder that holds only `files`. The file `result` is its output."""
    with tempfile.TemporaryDirectory(prefix="gradcase-") as folder:
        for name, text in files.items():
            Path(folder, name).write_text(text, encoding="utf-8")
        words = [str(Path(folder, word)) if word in files else word for word in arguments]
        if (cache / _KEEPS_PAGES).exists():
            words = ["--config-file", str(cache / _KEEPS_PAGES), *words]
        command = [_UV, "--cache-dir", str(cache), "--color", "never", "--quiet", *words]
        command += ["--target", str(target)] if target else []
        written = [Path(folder), cache, *filter(None, [target])]
        ran = run(command, registries.uv_variables(), directory or Path(folder), written)
        output = Path(folder, result).read_text(encoding="utf-8") if result else ran.stdout

    def locate(path: str) -> Path:
        return Path(ran.real_paths(os.path.abspath(Path(folder, path))))

    return Finished(ran.returncode, output, ran.stderr, locate)


def keep_index_pages(cache: Path, index: str) -> None:
    """For a short-lived cache. Some mirrors send each page anew, and reading those takes most of a solve."""
    cache.mkdir(parents=True, exist_ok=True)
    lifetime = 'cache-control = { api = "max-age=86400", files = "max-age=86400" }'
    (cache / _KEEPS_PAGES).write_text(f"[[index]]\nurl = {json.dumps(index)}\ndefault = true\n{lifetime}\n")


def any_patch_of(python: str) -> str:
    """uv reads `3.8` as 3.8.0, which rules out packages that ask for 3.8.1."""
    return f"{python}.99"


def install(
    packages: Sequence[PypiPackage],
    interpreter: Sequence[str],
    cache: Path,
    target: Path | None = None,
    build_tools: Sequence[PypiPackage] = (),
    run: RunInstaller = run_unconfined,
) -> None:
    """`interpreter` is uv's own arguments. Without a `target` folder, the packages go into its prefix."""
    arguments = ["pip", "install", "--no-deps", "-r", "locked.txt", *interpreter]
    arguments += ["--require-hashes"] * (not any(package.address for package in packages))
    arguments += ["--python-platform", WHEEL_PLATFORM, "--build-constraints", "tools.txt"]
    # Versions of a library differ in few files, and this stores the others once.
    arguments += ["--preview-features", "content-addressed-cache"]
    arguments += [f"--no-binary={package.name}" for package in packages if package.from_source]
    pins = {"locked.txt": _pins(packages), "tools.txt": _pins(build_tools)}
    finished = run_uv(arguments, pins, cache, run=run, target=target)
    if finished.returncode:
        raise registries.download_failure("PyPI", finished.stderr)


def _pins(packages: Sequence[PypiPackage]) -> str:
    return "".join(
        f"{package.name}{f' @ {package.address}' if package.address else f'=={package.version}'} "
        f"{' '.join(f'--hash=sha256:{sha}' for sha in package.sha256)}\n"
        for package in packages
    )


def free_scripts(folder: Path) -> None:
    """Console scripts name the Python that installed them, and several releases share the folder."""
    for script in filter(Path.is_file, (folder / "bin").glob("*")):
        text = script.read_bytes()
        if header := re.match(rb"#!.*python.*\n|#!/bin/sh\n'''exec' .*\n' '''\n", text):
            mode = script.stat().st_mode
            script.unlink()  # it may be a hard link into uv's cache
            script.write_bytes(b"#!/usr/bin/env python\n" + text[header.end() :])
            script.chmod(mode)
