# /// script
# dependencies = ["torch"]
#
# [tool.gradcase]
# format = 1
# title = "A residual block that starts with an in-place ReLU rectifies its own skip connection"
# report = "https://github.com/rosinality/vq-vae-2-pytorch/issues/60"
# upstream_fix = "https://github.com/rosinality/vq-vae-2-pytorch/commit/ef5f67c"
# library = "vq-vae-2-pytorch"
# mechanism = "aliasing"
# code = "reduction"
#
# [tool.gradcase.full]
# silent = "values"
# expect = [{ repro = "bug" }]
# ///
"""The block is meant to compute `branch(x) + x`. Its branch starts with `ReLU(inplace=True)`, which
overwrites `x` before the sum reads it, so the block computes `branch(x) + relu(x)`. Nothing had saved `x`,
so autograd has no complaint, and correctly differentiates the wrong model.

Fix: take `inplace=True` off the first ReLU; the later one may keep it. Writing the sum out of place does
not help. Weights that were trained with the fault expect it, and give other outputs after the fix.

This is a reduction to plain torch: the repository is a set of scripts, with no package to install.
"""

import torch
from torch import nn


def build(device, block):
    stem = nn.Conv2d(1, 2, 1).to(device)
    rest = nn.Sequential(nn.Conv2d(2, 3, 3, padding=1), nn.ReLU(inplace=True), nn.Conv2d(3, 2, 1)).to(device)
    image = torch.randn(2, 1, 4, 4).to(device)

    def step():
        loss = block(stem(image), rest).square().mean()
        loss.backward()
        return loss

    return {"leaves": [stem.weight, rest[0].weight], "step": step}


def residual(first_relu):
    def block(x, rest):
        out = rest(first_relu(x))
        out += x
        return out

    return block


def repro(device):
    return build(device, residual(nn.ReLU(inplace=True)))


def fix(device):
    return build(device, residual(nn.ReLU()))


def reference(device):
    return build(device, lambda x, rest: x + rest(x.clamp(min=0)))


if __name__ == "__main__":
    for variant in (repro, fix, reference):
        torch.manual_seed(0)
        print(variant.__name__, "gives", variant("cpu")["step"]().item())
