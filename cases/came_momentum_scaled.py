"""For a parameter with fewer than two dimensions, such as a bias or a norm's scale, CAME's update is its
momentum buffer under another name. Scaling the update by the learning rate in place scales the buffer too,
so almost none of the momentum reaches the next step. Nothing is raised, and the first step is right. With
the default decay of 0.9 and a steady gradient, these parameters then move at about a tenth of the intended
speed. Matrices get a new tensor for their update, and are not affected.

Fix: upgrade to came-pytorch 0.1.3, which scales a clone. The bug is measured in came-pytorch 0.1.2.

Upstream: in came-pytorch 0.1.2, line 164 of came_pytorch/CAME.py takes the buffer as the update, and line
171 overwrites it. Clone the buffer on line 164.
"""

# /// script
# requires-python = ">=3.10,<3.13"
# dependencies = ["torch==2.5.1", "came-pytorch==0.1.2", "numpy"]
#
# [tool.gradcase]
# format = 1
# title = "The CAME optimizer multiplies its own momentum by the learning rate at every step"
# report = "https://github.com/yangluo7/CAME/issues/2"
# library = "came-pytorch"
# kind = "defect"
# affects = "came_pytorch.CAME"
# mechanism = "aliasing"
#
# [tool.gradcase.full]
# pypi = ["came-pytorch==0.1.2"]
# fix_pypi = ["came-pytorch==0.1.3"]
# silent = "values"
# write = { file = "came_pytorch/CAME.py", line = 171, source = 'update.mul_(group["lr"])' }
# expect = [{ repro = "bug" }]
#
# [tool.gradcase.minimal]
# silent = "values"
# write = { source = "update = momentum.mul_(RATE)" }
# expect = [{ repro = "bug" }]
# ///

import importlib.util

import torch
from torch import nn

RATE = 0.1


def bias_and_targets(device):
    return nn.Parameter(torch.randn(4).to(device)), torch.randn(3, 4).to(device)


def train(bias, targets, optimizer):
    def step():
        for target in targets:
            optimizer.zero_grad()
            (bias - target).square().sum().backward()
            optimizer.step()
        return bias.detach().clone()

    return {"step": step}


def repro(device):
    from came_pytorch import CAME

    bias, targets = bias_and_targets(device)
    return train(bias, targets, CAME([bias], lr=RATE))


def moving_average(values, decay):
    return sum((1 - decay) * decay**age * value for age, value in enumerate(values.flip(0)))


def train_from_history(device, direction):
    """Computes each update anew from copies of all the gradients so far."""
    bias, targets = bias_and_targets(device)
    history, directions = [], []

    def step():
        for target in targets:
            bias.grad = None
            (bias - target).square().sum().backward()
            history.append(bias.grad.tolist())
            directions.append(direction(bias.new_tensor(history)).tolist())
            with torch.no_grad():
                bias.sub_(RATE * moving_average(bias.new_tensor(directions), 0.9))
        return bias.detach().clone()

    return {"step": step}


def normalised_and_clipped(gradients):
    normalised = gradients[-1] / moving_average(gradients.square(), 0.999).sqrt()
    return normalised / normalised.square().mean().sqrt().clamp(min=1)


def reference(device):
    return train_from_history(device, normalised_and_clipped)


class MomentumSGD(torch.optim.Optimizer):
    def __init__(self, weights, fixed):
        super().__init__(weights, {"lr": RATE})
        self.fixed = fixed

    @torch.no_grad()
    def step(self):
        for weight in self.param_groups[0]["params"]:
            momentum = self.state[weight].setdefault("momentum", torch.zeros_like(weight))
            momentum.mul_(0.9).add_(weight.grad, alpha=0.1)
            if self.fixed:
                update = momentum * RATE
            else:
                update = momentum.mul_(RATE)
            weight.sub_(update)


def build_minimal(device, fixed):
    bias, targets = bias_and_targets(device)
    return train(bias, targets, MomentumSGD([bias], fixed))


def minimal_repro(device):
    return build_minimal(device, fixed=False)


def minimal_fix(device):
    return build_minimal(device, fixed=True)


def minimal_reference(device):
    return train_from_history(device, lambda gradients: gradients[-1])


if __name__ == "__main__":
    builders = repro, reference
    if not importlib.util.find_spec("came_pytorch"):
        print("The full level needs came-pytorch 0.1.2, so the minimal level runs.")
        builders = minimal_repro, minimal_reference
    results = []
    for builder in builders:
        torch.manual_seed(0)
        results.append(builder("cpu")["step"]())
    found, right = results
    if torch.allclose(found, right, atol=1e-6):
        print(f"torch {torch.__version__}: this release does not have the bug")
    else:
        print(
            f"torch {torch.__version__}: reproduced: the bias is off by up to {(found - right).abs().max():.4f}"
        )
