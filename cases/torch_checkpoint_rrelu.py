"""RReLU saves an empty tensor for the backward pass, and only then fills it, in place, with its random slopes.
A non-reentrant checkpoint stops its second run as soon as the last tensor has been saved. If RReLU is the
block's last layer, that is before the slopes are written. Nothing is raised and the loss is right, but the
gradient is multiplied by whatever the memory held, so it may also be huge or NaN.

Fix: run the forward pass under `set_checkpoint_early_stop(False)`, or keep RReLU outside the checkpoint.

Upstream: in torch 2.10.0, line 1120 of torch/utils/checkpoint.py ends the second run from inside the hook that
saves a tensor. `rrelu_with_noise` has to save its `noise` after its kernel has written it. This advice is not
proven, because the change is in compiled code.
"""

# /// script
# requires-python = ">=3.10,<3.13"
# dependencies = ["torch==2.10.0", "numpy"]
#
# [tool.gradcase]
# format = 1
# title = "A checkpoint that ends in RReLU takes the slopes for its gradient from uninitialised memory"
# report = "https://github.com/pytorch/pytorch/issues/193671"
# library = "torch"
# kind = "defect"
# affects = "torch.nn.RReLU"
# mechanism = "recomputation"
#
# [tool.gradcase.full]
# needs = ["torch.utils.checkpoint.set_checkpoint_early_stop"]
# silent = "gradients"
# write = { source = "checkpoint(block, x, use_reentrant=False)" }
# expect = [
#   { torch = "<2.1", repro = "n/a", fix = "n/a", reason = "the early stop of a checkpoint came with torch 2.1" },
#   { repro = "bug" },
# ]
# ///

import torch
import torch.utils.checkpoint
from torch import nn


def blocks_and_input(device):
    # Several blocks, since one alone might be handed the memory that still holds its first run's slopes.
    blocks = nn.Sequential(*(nn.Sequential(nn.Linear(8, 8), nn.RReLU()) for _ in range(3)))
    return blocks.to(device), torch.randn(4, 8).to(device)


def checkpointed(blocks, x):
    for block in blocks:
        x = torch.utils.checkpoint.checkpoint(block, x, use_reentrant=False)
    return x


def build(device, fixed):
    blocks, x = blocks_and_input(device)

    def step():
        if fixed:
            with torch.utils.checkpoint.set_checkpoint_early_stop(False):
                y = checkpointed(blocks, x)
        else:
            y = checkpointed(blocks, x)  # the second run stops before the slopes are drawn
        loss = y.square().sum()
        loss.backward()
        return loss

    return {"step": step, "leaves": list(blocks.parameters())}


def repro(device):
    return build(device, fixed=False)


def fix(device):
    return build(device, fixed=True)


def reference(device):
    blocks, x = blocks_and_input(device)

    def step():
        loss = blocks(x).square().sum()
        loss.backward()
        return loss

    return {"step": step, "leaves": list(blocks.parameters())}


def gradient(side):
    torch.manual_seed(0)
    program = side("cpu")
    program["step"]()
    return program["leaves"][0].grad


if __name__ == "__main__":
    if not hasattr(torch.utils.checkpoint, "set_checkpoint_early_stop"):
        print(f"torch {torch.__version__}: cannot run here: the early stop came with torch 2.1")
        raise SystemExit
    found, right = gradient(repro), gradient(reference)
    if torch.allclose(found, right, atol=1e-6):
        print(f"torch {torch.__version__}: this release does not have the bug")
    else:
        print(
            f"torch {torch.__version__}: reproduced: the gradient is off by {(found - right).norm() / right.norm():.0%}"
        )
