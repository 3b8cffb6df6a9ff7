"""The compiler turns a write to an input into a pure operation, and copies the result back at the end. That is
right for the separate tensors of the first call. No guard records that they were separate, so a later call
with two overlapping views of the same shapes reuses the graph, and reads the second view as it was before the
write. Nothing is raised: the result is [3, 3, 3, 3] instead of [4, 4, 3, 3]. The backend here is `aot_eager`,
since the fault lies in the stage before Inductor.

Fix: make the write outside the compiled function, wherever its inputs may share memory.

Upstream: in torch 2.10.0, line 1397 of torch/_functorch/_aot_autograd/runtime_wrappers.py passes over inputs
that share no storage while the graph is traced. A written input needs a guard that it still overlaps no
other. This advice is not proven: the guard has not been written.
"""

# /// script
# requires-python = ">=3.10,<3.13"
# dependencies = ["torch==2.10.0", "numpy"]
#
# [tool.gradcase]
# format = 1
# title = "torch.compile reuses a graph for separate inputs when they overlap, so a write to one misses the other"
# report = "https://github.com/pytorch/pytorch/issues/139789"
# library = "torch"
# kind = "defect"
# affects = "torch.compile"
# mechanism = "compile"
# timeout = 300
#
# [tool.gradcase.full]
# needs = ["torch.compile"]
# silent = "values"
# write = { source = "return x.mul_(2) + y" }
# expect = [
#   { torch = "<2.0", repro = "n/a", fix = "n/a", reason = "torch.compile came with torch 2.0" },
#   { repro = "bug" },
# ]
# ///

import torch


def two_calls(function, device):
    def step():
        separate = function(torch.ones(4).to(device), torch.ones(4).to(device))
        signal = torch.ones(6).to(device)
        overlapping = function(signal[:4], signal[2:])
        return overlapping, separate, signal

    return {"step": step}


def build(device, fixed):
    if fixed:
        add = torch.compile(lambda x, y: x + y, backend="aot_eager")

        def double_and_add(x, y):
            return add(x.mul_(2), y)

    else:

        @torch.compile(backend="aot_eager")
        def double_and_add(x, y):
            return x.mul_(2) + y  # the graph takes y for unchanged

    return two_calls(double_and_add, device)


def repro(device):
    return build(device, fixed=False)


def fix(device):
    return build(device, fixed=True)


def reference(device):
    return two_calls(lambda x, y: x.mul_(2) + y, device)


if __name__ == "__main__":
    if not hasattr(torch, "compile"):
        print(f"torch {torch.__version__}: cannot run here: torch.compile came with torch 2.0")
        raise SystemExit
    found, right = (side("cpu")["step"]()[0] for side in (repro, reference))
    if torch.allclose(found, right, atol=1e-6):
        print(f"torch {torch.__version__}: this release does not have the bug")
    else:
        print(f"torch {torch.__version__}: reproduced: the result is {found.tolist()}, not {right.tolist()}")
