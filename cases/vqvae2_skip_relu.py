"""The residual block is meant to compute `branch(x) + x`. Its branch starts with `ReLU(inplace=True)`,
which overwrites `x` before the sum reads it, so the block computes `branch(x) + relu(x)`. Nothing had saved
`x`, so nothing is raised, and autograd correctly differentiates the wrong model.

Fix: take `inplace=True` off the first ReLU; the later one may keep it. Writing the sum out of place does
not help. Weights that were trained with the fault expect it, and give other outputs after the fix.

Upstream: in vqvae.py of rosinality/vq-vae-2-pytorch, before commit ef5f67c, the constructor of `ResBlock`
starts `self.conv` with the in-place ReLU. Make that first layer `nn.ReLU()`. This advice is proven only on
the reduction, and not on the project's own code.

This is a reduction to plain torch: the repository is a set of scripts, with no package to install.
"""

# /// script
# requires-python = ">=3.10,<3.13"
# dependencies = ["torch==2.5.1", "numpy"]
#
# [tool.gradcase]
# format = 1
# title = "VQ-VAE-2's ResBlock starts with an in-place ReLU, which rectifies its own skip connection"
# report = "https://github.com/rosinality/vq-vae-2-pytorch/issues/60"
# upstream_fix = "https://github.com/rosinality/vq-vae-2-pytorch/commit/ef5f67c"
# library = "vq-vae-2-pytorch"
# kind = "defect"
# affects = "vqvae.ResBlock"
# mechanism = "aliasing"
# code = "reduction"
#
# [tool.gradcase.full]
# silent = "values"
# write = { source = "out = self.branch(functional.relu(x, inplace=True))" }
# expect = [{ repro = "bug" }]
# ///

import torch
from torch import nn
from torch.nn import functional


class ResidualBlock(nn.Module):
    def __init__(self, fixed):
        super().__init__()
        self.fixed = fixed
        self.branch = nn.Sequential(nn.Conv2d(2, 3, 3, padding=1), nn.ReLU(inplace=True), nn.Conv2d(3, 2, 1))

    def forward(self, x):
        if self.fixed:
            out = self.branch(functional.relu(x))
        else:
            out = self.branch(functional.relu(x, inplace=True))  # overwrites the x that is added below
        out += x
        return out


def build(device, fixed):
    stem, block = nn.Conv2d(1, 2, 1).to(device), ResidualBlock(fixed).to(device)
    image = torch.randn(2, 1, 4, 4).to(device)

    def step():
        loss = block(stem(image)).square().mean()
        loss.backward()
        return loss

    return {"step": step}


def repro(device):
    return build(device, fixed=False)


def fix(device):
    return build(device, fixed=True)


def reference(device):
    stem, branch = nn.Conv2d(1, 2, 1).to(device), ResidualBlock(fixed=True).branch.to(device)
    image = torch.randn(2, 1, 4, 4).to(device)

    def step():
        x = stem(image)
        loss = (x + branch(x.clamp(min=0))).square().mean()
        loss.backward()
        return loss

    return {"step": step}


if __name__ == "__main__":
    torch.manual_seed(0)
    found = repro("cpu")["step"]()
    torch.manual_seed(0)
    right = reference("cpu")["step"]()
    if torch.allclose(found, right):
        print(f"torch {torch.__version__}: this release does not have the bug")
    else:
        print(
            f"torch {torch.__version__}: reproduced: the loss is {found.item():.4f}, not {right.item():.4f}"
        )
