"""From einops 0.4.0, `repeat` along a new axis is `Tensor.expand` rather than `Tensor.repeat`: all the
copies are one piece of memory, the input's. torch refuses a write to the whole of such a tensor, but one
element does not overlap itself, so that write passes. Nothing is raised, and the new value shows in every
copy and in the input.

Fix: call `.clone()` on the result before writing to it. Cloning the input protects only the input.

Upstream: in einops 0.4.1, `TorchBackend.add_axes` calls `expand` on line 341 of einops/_backends.py. That
is intended, to save memory, so the change belongs in the caller.
"""

# /// script
# requires-python = ">=3.10,<3.13"
# dependencies = ["torch==2.5.1", "einops==0.4.1", "numpy"]
#
# [tool.gradcase]
# format = 1
# title = "A write to one element of einops.repeat's result changes every copy"
# report = "https://github.com/arogozhnikov/einops/issues/202"
# library = "einops"
# kind = "misuse"
# affects = "einops.repeat"
# source_has = ["def repeat"]
# mechanism = "overlapping-memory"
#
# [tool.gradcase.full]
# pypi = ["einops==0.4.1"]
# silent = "values"
# write = { source = "rows[0, 0] += 10" }
# expect = [{ repro = "bug" }]
#
# [tool.gradcase.minimal]
# silent = "values"
# write = { source = "rows[0, 0] += 10" }
# expect = [{ repro = "bug" }]
# ///

import torch


def build(device, fixed):
    from einops import repeat

    row = torch.tensor([1.0, 2.0]).to(device)

    def step():
        if fixed:
            rows = repeat(row, "width -> copies width", copies=3).clone()
        else:
            rows = repeat(row, "width -> copies width", copies=3)  # three views of `row`
        rows[0, 0] += 10
        return {"rows": rows, "input": row}

    return {"step": step}


def repro(device):
    return build(device, fixed=False)


def fix(device):
    return build(device, fixed=True)


def reference(device):
    row = torch.tensor([1.0, 2.0]).to(device)
    change = torch.tensor([[10.0, 0.0], [0.0, 0.0], [0.0, 0.0]]).to(device)
    return {"step": lambda: {"rows": row + change, "input": row}}


def build_minimal(device, fixed):
    row = torch.tensor([1.0, 2.0]).to(device)

    def step():
        if fixed:
            rows = row.expand(3, -1).clone()
        else:
            rows = row.expand(3, -1)  # three views of `row`
        rows[0, 0] += 10
        return {"rows": rows, "input": row}

    return {"step": step}


def minimal_repro(device):
    return build_minimal(device, fixed=False)


def minimal_fix(device):
    return build_minimal(device, fixed=True)


minimal_reference = reference


if __name__ == "__main__":
    try:
        found = repro("cpu")["step"]()["rows"].tolist()
    except ImportError:
        print("The full level needs einops 0.4.1, so the minimal level runs.")
        found = minimal_repro("cpu")["step"]()["rows"].tolist()
    right = reference("cpu")["step"]()["rows"].tolist()
    if found == right:
        print(f"torch {torch.__version__}: this release does not have the bug")
    else:
        print(f"torch {torch.__version__}: reproduced: the rows are {found}, not {right}")
