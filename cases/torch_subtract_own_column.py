"""`x[:, :1]` is a view of `x`, so the subtraction overwrites its own operand. On the CPU it goes through each row
in order: the first element becomes zero, and the others have that zero subtracted. Nothing is raised, and the
row [1, 2, 4] becomes [0, 2, 4] instead of [0, 1, 3]. torch looks for such an overlap only between tensors that
have no gaps in memory, so it refuses a batch of one row and lets a larger batch pass. The report finds that
longer rows are partly right, and that a GPU gave the right result. From torch 2.16, the CPU gives it too.
These reports have the same cause:
https://github.com/pytorch/pytorch/issues/135487
https://github.com/pytorch/pytorch/issues/144861

Fix: subtract out of place, with `x = x - x[:, :1]`, or clone the column.

Upstream: `get_overlap_status` in aten/src/ATen/MemoryOverlap.cpp answers `TooHard` for a tensor with gaps, and
`assert_no_partial_overlap` accepts that answer.
"""

# /// script
# requires-python = ">=3.10,<3.13"
# dependencies = ["torch==2.10.0", "numpy"]
#
# [tool.gradcase]
# format = 1
# title = "`x -= x[:, :1]` zeroes the first column, and then subtracts that zero from the others"
# report = "https://github.com/pytorch/pytorch/issues/76891"
# library = "torch"
# kind = "misuse"
# affects = "torch.Tensor.sub_"
# mechanism = "overlapping-memory"
#
# [tool.gradcase.full]
# silent = "values"
# write = { source = "offsets -= offsets[:, :1]" }
# expect = [{ torch = "<2.16", device = "cpu", repro = "bug" }]
# ///

import torch


def new_positions(device):
    return torch.tensor([[1.0, 2.0, 4.0], [3.0, 5.0, 9.0]]).to(device).requires_grad_()


def build(device, fixed):
    positions = new_positions(device)

    def step():
        offsets = positions.clone()
        if fixed:
            offsets = offsets - offsets[:, :1]
        else:
            offsets -= offsets[:, :1]  # overwrites the column that it is reading
        offsets.square().sum().backward()
        return offsets

    return {"step": step}


def repro(device):
    return build(device, fixed=False)


def fix(device):
    return build(device, fixed=True)


def reference(device):
    positions = new_positions(device)

    def step():
        offsets = torch.stack([column - positions[:, 0] for column in positions.t()], dim=1)
        offsets.square().sum().backward()
        return offsets

    return {"step": step}


if __name__ == "__main__":
    found, right = (side("cpu")["step"]() for side in (repro, reference))
    if torch.allclose(found, right, atol=1e-6):
        print(f"torch {torch.__version__}: this release does not have the bug")
    else:
        print(
            f"torch {torch.__version__}: reproduced: the offsets are {found.tolist()}, not {right.tolist()}"
        )
