# /// script
# dependencies = ["torch"]
#
# [tool.gradcase]
# format = 1
# title = "A checkpointed BatchNorm updates its running statistics twice for each batch"
# report = "https://github.com/pytorch/pytorch/issues/96136"
# library = "torch"
# mechanism = "repeated-update"
#
# [tool.gradcase.full]
# silent = "values"
# expect = [{ repro = "bug" }]
# ///
"""Activation checkpointing runs a block's forward again during the backward pass, with all its side
effects. BatchNorm therefore folds each batch into its running statistics twice: a batch whose mean is 1
moves the running mean to 0.19 instead of 0.1. The loss and the gradients are right, so this shows only in
evaluation. Both kinds of checkpoint, reentrant or not, do it.

Fix: copy the buffers after the forward pass and put them back after the backward pass, or keep BatchNorm
outside the checkpoint. Switching to `eval()` for the second run changes the activations and the gradients.
"""

import inspect

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint


def checkpointed(block, x):
    if "use_reentrant" in inspect.signature(checkpoint).parameters:  # from torch 1.11
        return checkpoint(block, x, use_reentrant=False)
    return checkpoint(block, x)


def build(device, train):
    block = nn.Sequential(nn.BatchNorm1d(1), nn.Tanh()).to(device)
    x = torch.tensor([[-1.0], [1.5], [2.5]]).to(device).requires_grad_()

    def step():
        train(block, x)
        return dict(block[0].named_buffers())

    return {"leaves": [x, block[0].weight], "step": step}


def repro(device):
    def train(block, x):
        checkpointed(block, x).sum().backward()

    return build(device, train)


def fix(device):
    def train(block, x):
        loss = checkpointed(block, x).sum()
        updated_once = [buffer.clone() for buffer in block.buffers()]
        loss.backward()
        for buffer, value in zip(block.buffers(), updated_once):
            buffer.copy_(value)

    return build(device, train)


def reference(device):
    return build(device, lambda block, x: block(x).sum().backward())


if __name__ == "__main__":
    for variant in (repro, fix, reference):
        torch.manual_seed(0)
        print(variant.__name__, "leaves", variant("cpu")["step"]())
