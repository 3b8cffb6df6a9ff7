"""DiffGrad scales Adam's step by the sigmoid of how far the gradient has moved since the last step. It keeps
the last gradient without copying it. Before torch 2.0, `zero_grad` clears that same memory and backward
fills it again, so the previous gradient always equals the present one. Nothing is raised: from the second
step on, the optimizer is Adam at half the learning rate. From torch 2.0, `zero_grad` drops the tensor
instead, which hides the bug unless you pass `set_to_none=False`. The algorithm's original code had the same
fault: https://github.com/shivram1987/diffGrad/issues/2

Fix: upgrade to torch-optimizer 0.0.1a8, which keeps a clone. The bug is measured in torch-optimizer 0.0.1a1
to 0.0.1a7.

Upstream: in torch-optimizer 0.0.1a7, line 118 of torch_optimizer/diffgrad.py stores the gradient in the
optimizer's state. Store `grad.clone()` there.
"""

# /// script
# requires-python = ">=3.8,<3.11"
# dependencies = ["torch==1.13.1", "torch-optimizer==0.0.1a7", "numpy<2"]
#
# [tool.gradcase]
# format = 1
# title = "torch-optimizer's DiffGrad keeps the gradient itself as the previous one, and the next step overwrites it"
# report = "https://github.com/jettify/pytorch-optimizer/issues/55"
# upstream_fix = "https://github.com/jettify/pytorch-optimizer/pull/57"
# library = "torch-optimizer"
# kind = "defect"
# affects = "torch_optimizer.DiffGrad"
# mechanism = "aliasing"
#
# [tool.gradcase.full]
# pypi = ["torch-optimizer==0.0.1a7"]
# fix_pypi = ["torch-optimizer==0.0.1a8"]
# silent = "values"
# write = { source = "optimizer.zero_grad()" }
# expect = [{ torch = "<2.0", repro = "bug" }]
#
# [tool.gradcase.minimal]
# silent = "values"
# write = { source = "optimizer.zero_grad()" }
# expect = [{ torch = "<2.0", repro = "bug" }]
# ///

import importlib.util

import torch
from torch import nn

RATE = 0.1


def weight_and_batches(device):
    return nn.Parameter(torch.randn(4).to(device)), torch.randn(3, 5, 4).to(device)


def train(weight, batches, optimizer):
    def step():
        for batch in batches:
            optimizer.zero_grad()
            (batch @ weight).square().mean().backward()
            optimizer.step()
        return weight.detach().clone()

    return {"step": step}


def repro(device):
    from torch_optimizer import DiffGrad

    weight, batches = weight_and_batches(device)
    return train(weight, batches, DiffGrad([weight], lr=RATE))


def train_from_history(device, direction):
    """Computes each update anew from copies of all the gradients so far."""
    weight, batches = weight_and_batches(device)
    history = []

    def step():
        for batch in batches:
            weight.grad = None
            (batch @ weight).square().mean().backward()
            history.append(weight.grad.tolist())
            gradients = weight.new_tensor(history)
            change = gradients[-1] - (gradients[-2] if len(history) > 1 else 0)
            with torch.no_grad():
                weight.sub_(RATE * change.abs().sigmoid() * direction(gradients))
        return weight.detach().clone()

    return {"step": step}


def adam_direction(gradients):
    count = len(gradients)
    mean = sum(0.1 * 0.9**age * each for age, each in enumerate(gradients.flip(0)))
    square = sum(0.001 * 0.999**age * each**2 for age, each in enumerate(gradients.flip(0)))
    return mean / (square.sqrt() + 1e-8) * (1 - 0.999**count) ** 0.5 / (1 - 0.9**count)


def reference(device):
    return train_from_history(device, adam_direction)


class FrictionSGD(torch.optim.Optimizer):
    def __init__(self, weights, fixed):
        super().__init__(weights, {"lr": RATE})
        self.fixed = fixed

    @torch.no_grad()
    def step(self):
        for weight in self.param_groups[0]["params"]:
            state = self.state[weight]
            friction = (weight.grad - state.get("previous", 0)).abs().sigmoid()
            if self.fixed:
                state["previous"] = weight.grad.clone()
            else:
                state["previous"] = weight.grad
            weight.sub_(RATE * friction * weight.grad)


def build_minimal(device, fixed):
    weight, batches = weight_and_batches(device)
    return train(weight, batches, FrictionSGD([weight], fixed))


def minimal_repro(device):
    return build_minimal(device, fixed=False)


def minimal_fix(device):
    return build_minimal(device, fixed=True)


def minimal_reference(device):
    return train_from_history(device, lambda gradients: gradients[-1])


if __name__ == "__main__":
    builders = repro, reference
    if not importlib.util.find_spec("torch_optimizer"):
        print("The full level needs torch-optimizer 0.0.1a7, so the minimal level runs.")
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
            f"torch {torch.__version__}: reproduced: the weights are off by up to {(found - right).abs().max():.4f}"
        )
