"""The backward pass of `index_select` adds the gradient into zeros, out of place. Under `vmap`, those zeros are one
row, expanded to the batch. Inductor sees that nothing else reads them, and turns the addition into a write in place,
although all their rows share one memory. Nothing is raised, and the program has no write of its own, but each
sample gets the sum of all samples' gradients.

Fix: upgrade to torch 2.14, or select with `x[columns]`, whose backward pass makes zeros for the whole batch.

Upstream: in torch 2.10.0, `can_inplace` on line 495 of torch/_inductor/fx_passes/reinplace.py looks for other tensors
that share the target's memory. torch 2.14 also refuses a target that overlaps itself.
"""

# /// script
# requires-python = ">=3.10,<3.13"
# dependencies = ["torch==2.10.0", "setuptools", "numpy"]
#
# [tool.gradcase]
# format = 1
# title = "Under torch.compile, per-sample gradients through index_select are summed over the batch"
# report = "https://github.com/pytorch/pytorch/issues/188084"
# upstream_fix = "https://github.com/pytorch/pytorch/pull/184488"
# library = "torch"
# kind = "defect"
# affects = "torch.compile"
# mechanism = "compile"
# timeout = 300
#
# [tool.gradcase.full]
# needs = ["torch.compile"]
# silent = "values"
# write = { source = "x.index_select(0, columns)" }
# expect = [
#   { torch = "<2.0", repro = "n/a", fix = "n/a", reason = "torch.compile came with torch 2.0" },
#   { torch = "<2.1", repro = "n/a", fix = "n/a", reason = "torch 2.0 cannot compile vmap of grad" },
#   { torch = ">=2.4,<2.14", repro = "bug" },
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


def two_samples(device):
    return torch.tensor([[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]]).to(device)


def build(device, fixed):
    if torch.__version__.startswith("2.0."):
        raise unittest.SkipTest("torch 2.0 cannot compile vmap of grad")
    samples, columns = two_samples(device), torch.tensor([0, 2]).to(device)

    def loss(x):
        if fixed:
            chosen = x[columns]
        else:
            chosen = x.index_select(0, columns)  # its backward pass adds into expanded zeros
        return chosen.square().sum()

    @compiled
    def gradients(samples):
        return torch.func.vmap(torch.func.grad(loss))(samples)

    def step():
        return gradients(samples)

    return {"step": step}


def repro(device):
    return build(device, fixed=False)


def fix(device):
    return build(device, fixed=True)


def reference(device):
    samples = two_samples(device)

    def step():
        return 2 * samples * torch.tensor([1, 0, 1]).to(device)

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
        print(f"torch {torch.__version__}: reproduced: the gradients are {found}, not {right}")
