"""Run eagerly, `table[rows] += table[rows]` reads all the rows and then writes them, so a row that is named
twice is doubled once. From torch 2.2, Inductor writes straight into the table instead of into a copy, and
fuses the reads and the writes into one loop. Nothing is raised: the second visit to the row reads what the
first wrote, and gives 4 for 2. torch documents a write through repeated indices as undefined, although here
both writes carry the same value.

Fix: keep the line out of the compiled graph with `torch.compiler.disable` (`torch._dynamo.disable` on 2.0),
or make the indices unique.

Upstream: in torch 2.5.1, line 329 of torch/_inductor/fx_passes/reinplace.py lets Inductor turn `index_put`
into a write in place. The reads have to finish before that write starts. torch 2.7 mends this form in that
way, but similar ones have been reported since: https://github.com/pytorch/pytorch/issues/197582
"""

# /// script
# requires-python = ">=3.10,<3.13"
# dependencies = ["torch==2.5.1", "setuptools", "numpy"]
#
# [tool.gradcase]
# format = 1
# title = "Under torch.compile, `table[rows] += table[rows]` doubles a repeated row once for each repeat"
# report = "https://github.com/pytorch/pytorch/issues/138908"
# upstream_fix = "https://github.com/pytorch/pytorch/pull/139366"
# library = "torch"
# kind = "defect"
# affects = "torch.compile"
# mechanism = "compile"
# timeout = 300
#
# [tool.gradcase.full]
# needs = ["torch.compile"]
# silent = "values"
# write = { source = "table[rows] += table[rows]" }
# expect = [
#   { torch = "<2.0", repro = "n/a", fix = "n/a", reason = "torch.compile came with torch 2.0" },
#   { torch = ">=2.2,<2.7", device = "cpu", repro = "bug" },
# ]
# ///

import os
import shutil
import unittest

import torch


def compiled(function):
    if not shutil.which(os.environ.get("CXX", "g++")):
        raise unittest.SkipTest("torch.compile needs a C++ compiler, and there is none")
    from torch._inductor import config

    # Only to save time on one tiny kernel: no process pool, vector probes or precompiled headers.
    config.compile_threads = 1
    config.cpp.simdlen = 1
    if hasattr(config.cpp, "vec_isa_ok"):
        config.cpp.vec_isa_ok = False
    if hasattr(config, "cpp_cache_precompile_headers"):
        config.cpp_cache_precompile_headers = False
    return torch.compile(function)


def build(device, fixed):
    from torch._dynamo import disable

    @disable
    def double_rows_eagerly(table, rows):
        table[rows] += table[rows]

    @compiled
    def double_rows(table, rows):
        if fixed:
            double_rows_eagerly(table, rows)
        else:
            table[rows] += table[rows]

    table = torch.tensor([[1, 1], [5, 5]]).to(device)
    rows = torch.tensor([0, 0]).to(device)

    def step():
        double_rows(table, rows)
        return table

    return {"step": step}


def repro(device):
    return build(device, fixed=False)


def fix(device):
    return build(device, fixed=True)


def reference(device):
    table = torch.tensor([[1, 1], [5, 5]]).to(device)

    def step():
        table[0] *= 2
        return table

    return {"step": step}


if __name__ == "__main__":
    if not hasattr(torch, "compile"):
        print(f"torch {torch.__version__}: cannot run here: torch.compile came with torch 2.0")
        raise SystemExit
    try:
        found, right = (side("cpu")["step"]().tolist() for side in (repro, reference))
    except unittest.SkipTest as reason:
        print(f"torch {torch.__version__}: cannot run here: {reason}")
        raise SystemExit from None
    if found == right:
        print(f"torch {torch.__version__}: this release does not have the bug")
    else:
        print(f"torch {torch.__version__}: reproduced: the table is {found}, not {right}")
