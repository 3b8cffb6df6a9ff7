# /// script
# dependencies = ["torch"]
#
# [tool.gradcase]
# format = 1
# title = "Compiled, `table[rows] += table[rows]` doubles a repeated row once for each repeat"
# report = "https://github.com/pytorch/pytorch/issues/138908"
# upstream_fix = "https://github.com/pytorch/pytorch/pull/139366"
# library = "torch"
# mechanism = "compile"
# timeout = 300
#
# [tool.gradcase.full]
# needs = ["torch.compile"]
# silent = "values"
# expect = [
#   { torch = "<2.0", repro = "n/a", fix = "n/a", reason = "torch.compile came with torch 2.0" },
#   { torch = ">=2.2,<2.7", device = "cpu", repro = "bug" },
# ]
# ///
"""Run eagerly, `table[rows] += table[rows]` reads all the rows and then writes them, so a row that is named
twice is doubled once. From torch 2.2, Inductor writes straight into the table instead of into a copy, and
fuses the reads and the writes into one loop. The second visit to the row reads what the first wrote, and
gives 4 for 2. torch documents a write through repeated indices as undefined, although here both writes
carry the same value.

Fix: keep the line out of the compiled graph with `torch.compiler.disable` (`torch._dynamo.disable` on
2.0), or make the indices unique. torch 2.7 mends this form by finishing the reads first, but similar ones
have been reported since: https://github.com/pytorch/pytorch/issues/197582
"""

import os
import shutil
import unittest

import torch


def double_rows(table, rows):
    table[rows] += table[rows]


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


def build(device, update):
    table = torch.tensor([[1, 1], [5, 5]]).to(device)
    rows = torch.tensor([0, 0]).to(device)

    def step():
        update(table, rows)
        return table

    return {"step": step}


def repro(device):
    return build(device, compiled(double_rows))


def fix(device):
    from torch._dynamo import disable

    eagerly = disable(double_rows)
    return build(device, compiled(lambda table, rows: eagerly(table, rows)))


def reference(device):
    return {"step": lambda: torch.tensor([[2, 2], [5, 5]]).to(device)}


if __name__ == "__main__":
    for variant in (repro, fix, reference):
        print(variant.__name__, "gives", variant("cpu")["step"]().tolist())
