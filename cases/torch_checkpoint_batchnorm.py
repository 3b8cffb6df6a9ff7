"""Activation checkpointing runs a block's forward again during the backward pass, with all its side
effects. BatchNorm therefore folds each batch into its running statistics twice. Nothing is raised: a batch
whose mean is 1 moves the running mean to 0.19 instead of 0.1. The loss and the gradients are right, so this
shows only in evaluation. Both kinds of checkpoint, reentrant or not, do it.

Fix: copy the buffers after the forward pass and put them back after the backward pass, or keep BatchNorm
outside the checkpoint. Switching to `eval()` for the second run changes the activations and the gradients.

Upstream: in torch 2.5.1, torch/utils/checkpoint.py runs the block again on line 304 (reentrant) and on line
1519 (not reentrant). Neither restores the block's buffers, so the change belongs in your training step.
"""

# /// script
# requires-python = ">=3.10,<3.13"
# dependencies = ["torch==2.5.1", "numpy"]
#
# [tool.gradcase]
# format = 1
# title = "Under gradient checkpointing, BatchNorm updates its running statistics twice for each batch"
# report = "https://github.com/pytorch/pytorch/issues/96136"
# library = "torch"
# kind = "misuse"
# affects = "torch.utils.checkpoint.checkpoint"
# mechanism = "repeated-update"
#
# [tool.gradcase.full]
# silent = "values"
# write = { source = "loss.backward()" }
# expect = [{ repro = "bug" }]
# ///

import inspect

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint


def checkpointed(block, x):
    if "use_reentrant" in inspect.signature(checkpoint).parameters:  # from torch 1.11
        return checkpoint(block, x, use_reentrant=False)
    return checkpoint(block, x)


def block_and_input(device):
    block = nn.Sequential(nn.BatchNorm1d(1), nn.Tanh()).to(device)
    return block, torch.tensor([[-1.0], [1.5], [2.5]]).to(device).requires_grad_()


def build(device, fixed):
    block, x = block_and_input(device)

    def step():
        loss = checkpointed(block, x).sum()
        if fixed:
            updated_once = [buffer.clone() for buffer in block.buffers()]
            loss.backward()
            for buffer, value in zip(block.buffers(), updated_once):
                buffer.copy_(value)
        else:
            loss.backward()
        return dict(block[0].named_buffers())

    return {"step": step}


def repro(device):
    return build(device, fixed=False)


def fix(device):
    return build(device, fixed=True)


def reference(device):
    block, x = block_and_input(device)

    def step():
        block(x).sum().backward()
        return dict(block[0].named_buffers())

    return {"step": step}


if __name__ == "__main__":
    found, right = (side("cpu")["step"]()["running_mean"].item() for side in (repro, reference))
    if abs(found - right) < 1e-6:
        print(f"torch {torch.__version__}: this release does not have the bug")
    else:
        print(f"torch {torch.__version__}: reproduced: the running mean is {found:.2f}, not {right:.2f}")
