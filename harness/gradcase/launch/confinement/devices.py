"""The device files through which a confined script reaches a GPU."""

from __future__ import annotations

import functools
import glob
import os
import shutil
import subprocess

# NVIDIA's, with those of a Jetson; AMD's and Intel's; and that of WSL.
_PATTERNS = ("nvidia*", "nvgpu", "nvhost-*", "nvmap", "kfd", "dri", "accel", "dxg")


@functools.lru_cache(maxsize=None)
def gpu_files() -> list[str]:
    # CUDA makes its files on first use, with a setuid helper that a confined script cannot run.
    if os.path.isdir("/proc/driver/nvidia") and not os.path.exists("/dev/nvidia-uvm"):
        for command in (["nvidia-smi", "-L"], ["nvidia-modprobe", "-u", "-c=0"]):
            if shutil.which(command[0]):
                subprocess.run(command, capture_output=True)
    return sorted(path for pattern in _PATTERNS for path in glob.glob(f"/dev/{pattern}"))
