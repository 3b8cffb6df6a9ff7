"""An actor and a critic share a trunk, so joining their lists of parameters names the trunk's twice. The
optimizer updates each entry in place, and thus applies the trunk's gradient, which already sums both uses, two
times. With plain SGD the trunk learns at twice the rate of the heads. torch only warns, that the "optimizer
contains a parameter group with duplicate parameters". A training script of Tianshou's did this:
https://github.com/thu-ml/tianshou/issues/395

Fix: take the parameters from one module that holds both networks, since `Module.parameters()` gives each once.
A `set` also drops the repeats, but its order may change between runs, and a saved optimizer state relies on it.

Upstream: in torch 2.10.0, line 1162 of torch/optim/optimizer.py finds the repeats, warns, and keeps them.
"""

# /// script
# requires-python = ">=3.10,<3.13"
# dependencies = ["torch==2.10.0", "numpy"]
#
# [tool.gradcase]
# format = 1
# title = "An optimizer that is given a shared layer's parameters twice updates them twice in each step"
# report = "https://github.com/pytorch/pytorch/issues/40967"
# library = "torch"
# kind = "misuse"
# affects = "torch.optim.Optimizer"
# mechanism = "repeated-update"
#
# [tool.gradcase.full]
# silent = "values"
# write = { source = "optimizer.step()" }
# expect = [{ repro = "bug" }]
# ///

import torch
from torch import nn


def networks_and_input(device):
    trunk = nn.Sequential(nn.Linear(3, 4), nn.Tanh())
    actor, critic = nn.Sequential(trunk, nn.Linear(4, 2)), nn.Sequential(trunk, nn.Linear(4, 1))
    return actor.to(device), critic.to(device), torch.randn(5, 3).to(device)


def training(actor, critic, x, parameters):
    optimizer = torch.optim.SGD(parameters, lr=0.1)

    def step():
        optimizer.zero_grad()
        (actor(x).square().mean() + critic(x).square().mean()).backward()
        optimizer.step()
        return actor[0][0].weight

    return {"step": step}


def build(device, fixed):
    actor, critic, x = networks_and_input(device)
    if fixed:
        parameters = list(nn.ModuleList([actor, critic]).parameters())
    else:
        parameters = list(actor.parameters()) + list(critic.parameters())  # names the trunk twice
    return training(actor, critic, x, parameters)


def repro(device):
    return build(device, fixed=False)


def fix(device):
    return build(device, fixed=True)


def reference(device):
    actor, critic, x = networks_and_input(device)
    layers = actor[0][0], actor[1], critic[1]
    return training(actor, critic, x, [tensor for layer in layers for tensor in (layer.weight, layer.bias)])


def first_result(side):
    torch.manual_seed(0)
    return side("cpu")["step"]()


if __name__ == "__main__":
    found, right = first_result(repro), first_result(reference)
    if torch.allclose(found, right, atol=1e-6):
        print(f"torch {torch.__version__}: this release does not have the bug")
    else:
        print(
            f"torch {torch.__version__}: reproduced: the trunk's weight is off by up to {(found - right).abs().max():.3f}"
        )
