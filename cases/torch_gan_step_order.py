# /// script
# dependencies = ["torch"]
#
# [tool.gradcase]
# format = 1
# title = "A GAN loop steps the discriminator before the generator's loss has gone backward through it"
# report = "https://github.com/pytorch/pytorch/issues/39141"
# library = "torch"
# mechanism = "step-before-backward"
#
# [tool.gradcase.full]
# error = { type = "RuntimeError", match = "output 0 of (T|AsStrided)(Backward0?)?, is at version 2; expected version 1", phase = "backward" }
# expect = [{ repro = "bug" }]
# ///
"""The generator's loss passes through the discriminator, whose layers save their weights for the backward
pass. `optimizer.step()` updates those weights in place, so the generator's backward comes too late. Before
torch 1.5 this loop ran, with wrong gradients: the optimizers hid their writes from autograd.

Fix: run both backward passes before either step. Or step the discriminator first and then score the fakes
again, which trains the generator against the updated discriminator. `retain_graph=True` does not help.
"""

import torch
from torch import nn
from torch.nn.functional import softplus


def build(device, update):
    generator = nn.Linear(2, 3).to(device)
    discriminator = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 1)).to(device)
    g_optimizer = torch.optim.Adam(generator.parameters(), lr=0.1)
    d_optimizer = torch.optim.Adam(discriminator.parameters(), lr=0.1)
    noise, real = torch.randn(5, 2).to(device), torch.randn(5, 3).to(device)

    def step():
        fake = generator(noise)
        g_loss = softplus(-discriminator(fake)).mean()
        d_loss = softplus(-discriminator(real)).mean() + softplus(discriminator(fake.detach())).mean()
        update(g_loss, g_optimizer, d_loss, d_optimizer)
        return g_loss

    return {"leaves": [generator.weight], "step": step}


def repro(device):
    def update(g_loss, g_optimizer, d_loss, d_optimizer):
        d_loss.backward()
        d_optimizer.step()
        g_loss.backward()
        g_optimizer.step()

    return build(device, update)


def fix(device):
    def update(g_loss, g_optimizer, d_loss, d_optimizer):
        g_loss.backward()
        d_optimizer.zero_grad()  # the generator's loss left gradients in the discriminator too
        d_loss.backward()
        d_optimizer.step()
        g_optimizer.step()

    return build(device, update)


if __name__ == "__main__":
    for variant in (repro, fix):
        torch.manual_seed(0)
        try:
            print(variant.__name__, "gives", variant("cpu")["step"]())
        except RuntimeError as error:
            print(variant.__name__, "fails:", error)
