"""Each random draw advances the generator's state in place. A checkpoint normally puts the old state back for
its second run, and `preserve_rng_state=False` saves the time that this takes. That is harmless until the block
gains a dropout layer, which then draws a new mask during the backward pass. Nothing is raised and the loss is
right, but the gradient belongs to another mask, and the model trains worse. A diffusion model met the same:
https://github.com/ankanbhunia/PIDM/pull/66

Fix: leave `preserve_rng_state` at its default, `True`, for every block that draws random numbers.

Upstream: in torch 2.10.0, torch/utils/checkpoint.py restores the state on line 299 (reentrant) and on line 1583
(not reentrant), and only if the flag is set. That is on purpose, so the change belongs in your call.
"""

# /// script
# requires-python = ">=3.10,<3.13"
# dependencies = ["torch==2.10.0", "numpy"]
#
# [tool.gradcase]
# format = 1
# title = "With preserve_rng_state=False, a checkpoint differentiates another dropout mask than the one that it applied"
# report = "https://github.com/allenai/OLMo-core/pull/828"
# library = "torch"
# kind = "misuse"
# affects = "torch.utils.checkpoint.checkpoint"
# mechanism = "recomputation"
#
# [tool.gradcase.full]
# silent = "gradients"
# write = { source = "loss.backward()" }
# expect = [{ repro = "bug" }]
# ///

import inspect

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint


def checkpointed(block, x, **options):
    if "use_reentrant" in inspect.signature(checkpoint).parameters:  # from torch 1.11
        options["use_reentrant"] = False
    return checkpoint(block, x, **options)


def block_and_input(device):
    block = nn.Sequential(nn.Linear(4, 16), nn.Dropout(0.5), nn.Linear(16, 4)).to(device)
    return block, torch.randn(4, 4).to(device).requires_grad_()


def build(device, fixed):
    block, x = block_and_input(device)

    def step():
        if fixed:
            y = checkpointed(block, x, preserve_rng_state=True)
        else:
            y = checkpointed(block, x, preserve_rng_state=False)  # the second run draws a new mask
        loss = y.square().sum()
        loss.backward()
        return loss

    return {"step": step, "leaves": list(block.parameters())}


def repro(device):
    return build(device, fixed=False)


def fix(device):
    return build(device, fixed=True)


def reference(device):
    block, x = block_and_input(device)

    def step():
        loss = block(x).square().sum()
        loss.backward()
        return loss

    return {"step": step, "leaves": list(block.parameters())}


def gradient(side):
    torch.manual_seed(0)
    program = side("cpu")
    program["step"]()
    return program["leaves"][0].grad


if __name__ == "__main__":
    found, right = gradient(repro), gradient(reference)
    if torch.allclose(found, right, atol=1e-6):
        print(f"torch {torch.__version__}: this release does not have the bug")
    else:
        print(
            f"torch {torch.__version__}: reproduced: the gradient is off by {(found - right).norm() / right.norm():.0%}"
        )
