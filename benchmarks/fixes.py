"""Times the founding fixes against their faulty code, on torch 1.9, which still runs it. Writes results/."""

from __future__ import annotations

import argparse
import json
import subprocess
import sys
from pathlib import Path

import msgspec
from measuring import ROOT, measure

from gradcase.base.errors import GradcaseError
from gradcase.base.progress import SILENT
from gradcase.cases.reading import read_case
from gradcase.cases.schema import Device
from gradcase.environments import gpu
from gradcase.environments.choice import Choice
from gradcase.environments.locks.folder import LockFolder
from gradcase.environments.plan import plan_cell
from gradcase.launch.guest import Guest
from gradcase.reports.cost import of_timing
from gradcase.results.timings import Timing, record_timings

TORCH = "1.9.1"
WORKLOADS = Path(__file__).with_name("fixes_workloads.py")
WITH_ITS_LIBRARY = "effdet_bifpn_relu6_hook"
CASES = (
    WITH_ITS_LIBRARY,
    "mmseg_fpn_iadd",
    "mmseg_upernet_iadd",
    "solov2_mask_head_iadd",
    "threedetr_dropout",
    "torchvision_fasterrcnn_padding",
)


def time_case(name: str, device: Device, rounds: int) -> Timing:
    locks = LockFolder(ROOT / "locks")
    column = locks.column(TORCH, device)
    gpu.require_drivable(column, gpu.find_gpus() if device == "cuda" else [])
    plan = plan_cell(read_case(ROOT / "cases" / f"{name}.py"), "full", column, locks)
    overlay = plan.overlays["repro"] if name == WITH_ITS_LIBRARY else None
    environment = Choice(device=device).make_backend(SILENT).prepare(column, [], [])
    words = [str(WORKLOADS), name, device, str(rounds)]
    guest = Guest(environment, overlay, words, foreground=True, stdout=subprocess.PIPE)
    printed = guest.process.communicate()[0]
    if guest.process.returncode:
        sys.exit(f"The workload of {name} failed.")
    found = json.loads(printed.splitlines()[-1])
    return msgspec.convert({"case": name, "device": device, "torch": TORCH, **found}, Timing)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--rounds", type=int, choices=range(1, 100), default=5, metavar="N")
    options = parser.parse_args()
    for name in CASES:
        timing = time_case(name, options.device, options.rounds)
        record_timings(ROOT / "results", [timing])
        print(f"- `{name}`: {of_timing(timing)}", flush=True)
    measure("report")


if __name__ == "__main__":
    try:
        main()
    except GradcaseError as error:
        sys.exit(str(error))
