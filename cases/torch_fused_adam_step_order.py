"""This GAN loop steps the discriminator before the generator's loss has gone backward through it. With
plain Adam, autograd notices that the saved weights have changed, and raises. `Adam(fused=True)` writes the
weights without advancing their version counters, so nothing is raised. The generator's gradient then mixes
the new weights with the old activations, and is the gradient of neither discriminator's loss.

Fix: run both backward passes before either step. One iteration with `fused=False` shows whether a loop has
this fault.

Upstream: in torch 2.5.1, line 694 of torch/optim/adam.py calls `torch._fused_adam_`. If that call advanced
the parameters' version counters, this loop would raise. The order of the steps is the loop's own fault.

No public report is known. The loop is the one in torch_gan_step_order.py.
"""

# /// script
# requires-python = ">=3.10,<3.13"
# dependencies = ["torch==2.5.1", "numpy"]
#
# [tool.gradcase]
# format = 1
# title = "With fused Adam, a GAN's optimizer.step() before the last backward silently gives a wrong gradient"
# library = "torch"
# kind = "misuse"
# affects = "torch.optim.Adam"
# mechanism = "step-before-backward"
#
# [tool.gradcase.full]
# silent = "gradients"
# write = { source = "d_optimizer.step()" }
# expect = [
#   { torch = "<1.13", repro = "n/a", fix = "n/a", reason = "Adam has no fused form before torch 1.13" },
#   { torch = "<2.4", device = "cpu", repro = "n/a", fix = "n/a", reason = "fused Adam needs a GPU before torch 2.4" },
#   { repro = "bug" },
# ]
# ///

import unittest

import torch
from torch import nn
from torch.nn.functional import softplus


def fused_adam(model):
    try:
        return torch.optim.Adam(model.parameters(), lr=0.1, fused=True)
    except (TypeError, RuntimeError) as error:
        raise unittest.SkipTest("this release has no fused Adam for this device") from error


def build(device, fixed):
    generator = nn.Linear(2, 3).to(device)
    discriminator = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 1)).to(device)
    g_optimizer, d_optimizer = fused_adam(generator), fused_adam(discriminator)
    noise, real = torch.randn(5, 2).to(device), torch.randn(5, 3).to(device)

    def step():
        g_optimizer.zero_grad()
        d_optimizer.zero_grad()
        fake = generator(noise)
        g_loss = softplus(-discriminator(fake)).mean()
        d_loss = softplus(-discriminator(real)).mean() + softplus(discriminator(fake.detach())).mean()
        if fixed:
            g_loss.backward()
            d_optimizer.zero_grad()  # the generator's loss left gradients in the discriminator too
            d_loss.backward()
            d_optimizer.step()
        else:
            d_loss.backward()
            d_optimizer.step()
            g_loss.backward()
        g_optimizer.step()
        return g_loss

    return {"leaves": [generator.bias], "step": step}


def repro(device):
    return build(device, fixed=False)


def fix(device):
    return build(device, fixed=True)


if __name__ == "__main__":

    def gradient_of(side):
        torch.manual_seed(0)
        case = side("cpu")
        case["step"]()
        return case["leaves"][0].grad

    try:
        found, right = gradient_of(repro), gradient_of(fix)
    except unittest.SkipTest as reason:
        print(f"torch {torch.__version__}: cannot run here: {reason}")
        raise SystemExit from None
    if torch.allclose(found, right):
        print(f"torch {torch.__version__}: this release does not have the bug")
    else:
        print(f"torch {torch.__version__}: reproduced: the generator's gradient is {found}, not {right}")
