"""What can be known about the GPU before gigabytes are downloaded."""

from __future__ import annotations

import csv
import os
import re
import shutil
import subprocess
from typing import NamedTuple, Sequence

from gradcase.base import releases
from gradcase.base.errors import SetupError
from gradcase.environments.locks.schema import ColumnLock

# The oldest driver that NVIDIA documents for each major CUDA release.
_OLDEST_DRIVER = {10: 440, 11: 450, 12: 525, 13: 580}


class Gpu(NamedTuple):
    name: str
    driver: str
    capability: tuple[int, ...] | None


def find_gpus() -> list[Gpu]:
    """The card that cells will run on, as a list of one. Raises SetupError if there is none."""
    next_step = "Nothing was run. Use a machine with an NVIDIA GPU and its driver, or --device cpu."
    if not shutil.which("nvidia-smi"):
        raise SetupError("There is no NVIDIA GPU here: nvidia-smi is not installed.", next_step)
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible in ("", "-1"):
        raise SetupError("CUDA_VISIBLE_DEVICES hides every GPU.", "Unset it, or use --device cpu.")
    for fields in ("name,driver_version,compute_cap", "name,driver_version"):  # old drivers lack the last
        query = subprocess.run(
            ["nvidia-smi", f"--query-gpu={fields}", "--format=csv,noheader"], capture_output=True, text=True
        )
        rows = list(csv.reader(query.stdout.strip().splitlines(), skipinitialspace=True))
        if rows and not query.returncode:
            first = (visible or "0").split(",")[0]
            name, driver, *capability = rows[
                int(first) if first.isdecimal() and int(first) < len(rows) else 0
            ]
            known = capability and capability[0][:1].isdigit()
            return [Gpu(name, driver, releases.numeric(capability[0])[:2] if known else None)]
    complaint = (query.stdout + query.stderr).strip().partition("\n")[0]
    raise SetupError(f"The NVIDIA driver reports no GPU: {complaint}", next_step)


def require_drivable(column: ColumnLock, gpus: Sequence[Gpu]) -> None:
    for gpu in gpus:
        if gpu.capability and not any(_runs_on(built, gpu.capability) for built in column.gpu_architectures):
            raise SetupError(
                f"This build of torch {column.torch} has no kernels for the {gpu.name} "
                f"(sm_{gpu.capability[0]}{gpu.capability[1]}); it has {', '.join(column.gpu_architectures)}.",
                "Nothing was downloaded. Choose another release or another GPU.",
            )
        cuda = _cuda_major(column)
        if releases.numeric(gpu.driver)[0] < _OLDEST_DRIVER.get(cuda, 0):
            raise SetupError(
                f"This build of torch {column.torch} uses CUDA {cuda}, which needs driver "
                f"{_OLDEST_DRIVER[cuda]} or newer; this one is {gpu.driver}.",
                "Nothing was downloaded. Upgrade the driver, or choose an older release.",
            )


def can_drive(column: ColumnLock, gpus: Sequence[Gpu]) -> bool:
    try:
        require_drivable(column, gpus)
    except SetupError:
        return False
    return True


def _runs_on(architecture: str, capability: tuple[int, ...]) -> bool:
    """Machine code serves later cards of its generation. PTX (`compute_`) serves all later ones."""
    found = re.fullmatch(r"(sm|compute)_(\d+)(\d)([a-z]?)", architecture)
    if not found:
        return False
    built = (int(found[2]), int(found[3]))
    if found[4] == "a":
        return built == capability
    return built <= capability and (found[1] == "compute" or built[0] == capability[0])


def _cuda_major(column: ColumnLock) -> int:
    versions = [p.version for p in column.conda if p.name in ("cudatoolkit", "cuda-version")]
    versions += [p.version for p in column.pypi if p.name.startswith("nvidia-cuda-runtime")]
    return releases.numeric(versions[0])[0] if versions else 10  # wheels with CUDA inside are 10.2
