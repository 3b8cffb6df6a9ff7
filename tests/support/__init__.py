"""Helpers that every test folder shares."""

import json
import os
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import psutil
import pytest

ROOT = Path(__file__).resolve().parents[2]
FOUNDING = [
    "effdet_bifpn_relu6_hook",
    "mmseg_fpn_iadd",
    "mmseg_upernet_iadd",
    "solov2_mask_head_iadd",
    "threedetr_dropout",
    "torchvision_fasterrcnn_padding",
]
GRADCASE = [sys.executable, "-m", "gradcase"]


def missing(what):
    """A user is told why a test was skipped. In CI, none may be."""
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"this test needs {what}")


def gradcase(*words, cwd=ROOT, env=None, **options):
    finished = subprocess.run(
        [*GRADCASE, *map(str, words)],
        cwd=cwd,
        env=variables(env),
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        **options,
    )
    assert "harness/gradcase" not in finished.stderr, finished.stderr  # never a traceback of ours
    return finished


def variables(extra=None):
    return {**os.environ, **{name: str(value) for name, value in (extra or {}).items()}}


def wait_for(condition):
    for _ in range(12000):
        if condition():
            return
        time.sleep(0.01)
    raise AssertionError("it never happened")


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def cells_of(finished):
    assert finished.stdout, finished.stderr
    cells = json.loads(finished.stdout)["cells"]
    return {(cell["case"], cell["level"], cell["torch"]): cell for cell in cells}


def verdicts_of(finished):
    return {key: (cell["repro"], cell["fix"]) for key, cell in cells_of(finished).items()}


CASE = """\
# /// script
# [tool.gradcase]
# format = 1
# title = "A test case"
# {meta}
# [tool.gradcase.full]
# {bug}
# expect = [{expect}]
# {level}
# ///
import ctypes, os, signal, subprocess, sys, time
import torch


def repro(device):
    x = torch.randn(8).to(device).requires_grad_()

    def step():
        y = x.sigmoid()
{repro}
        loss = y.square().sum()
        loss.backward()
        return loss

    return {{"leaves": [x], "step": step}}


def fix(device):
    x = torch.randn(8).to(device).requires_grad_()

    def step():
        y = x.sigmoid()
{fix}
        loss = y.square().sum()
        loss.backward()
        return loss

    return {{"leaves": [x], "step": step}}

{tail}
"""
SIGNATURE = 'error = { type = "RuntimeError", match = "output 0 of Sigmoid", phase = "backward" }'


def write_case(folder, name, *, repro="y += x", fix="y = y + x", tail="", **metadata):
    """A right case, but for the parts that are given."""
    fields = {"meta": "", "bug": SIGNATURE, "expect": '{ repro = "bug" }', "level": "", **metadata}
    bodies = {"repro": textwrap.indent(repro, " " * 8), "fix": textwrap.indent(fix, " " * 8)}
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{name}.py"
    path.write_text(CASE.format(**fields, **bodies, tail=textwrap.dedent(tail)), encoding="utf-8")
    return path


def fake_gpu(folder, *rows):
    """Settings under which nvidia-smi reports these cards, or else an A100."""
    rows = rows or ["GPU-a1, NVIDIA A100, 580.65.06, 8.0"]
    program = folder / "bin" / "nvidia-smi"
    program.parent.mkdir()
    program.write_text("#!/bin/sh\n" + "".join(f"echo '{row}'\n" for row in rows))
    program.chmod(0o755)
    return {"PATH": f"{program.parent}:{os.environ['PATH']}", "CUDA_VISIBLE_DEVICES": "0"}
