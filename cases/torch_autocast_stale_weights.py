"""For mixed precision (AMP), autocast makes a low-precision copy of each float32 weight, and keeps it until the
outermost block ends. It does not notice a write to the weight. With one block around the training loop, the
optimizer updates the weights, but each forward goes on using the first copy. Nothing is raised: the losses are
1, 1, 1 instead of 1, 0.25, 0.0625, and the same gradient is applied again and again. Autocast leaves float64
alone, so it is the `check` that shows this bug and its fix.

Fix: enter autocast anew for each forward, and leave it before the backward pass and the optimizer's step.

Upstream: `cached_cast` in aten/src/ATen/autocast_mode.cpp looks a copy up by the weight's identity and not by
its version. In torch 2.10.0, line 357 of torch/amp/autocast_mode.py drops the copies when the block ends.
torch documents that autocast should wrap only the forward pass, so the change belongs in your training loop.
"""

# /// script
# requires-python = ">=3.10,<3.13"
# dependencies = ["torch==2.10.0", "numpy"]
#
# [tool.gradcase]
# format = 1
# title = "Inside one autocast block, every forward uses the weights from before the optimizer's first step"
# report = "https://github.com/X-GenGroup/Flow-Factory/pull/186"
# library = "torch"
# kind = "misuse"
# affects = "torch.autocast"
# mechanism = "lost-write"
#
# [tool.gradcase.full]
# needs = ["torch.autocast"]
# silent = "check"
# write = { source = "optimizer.step()" }
# expect = [
#   { torch = "<1.10", repro = "n/a", fix = "n/a", reason = "torch.autocast came with torch 1.10" },
#   { repro = "bug" },
# ]
# ///

import torch
from torch import nn


def model_optimizer_and_input(device):
    model = nn.Linear(1, 1, bias=False).to(device)
    nn.init.ones_(model.weight)
    return model, torch.optim.SGD(model.parameters(), lr=0.25), torch.ones(1, 1).to(device)


def update(optimizer, loss):
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    return loss.item()


def build(device, fixed):
    model, optimizer, x = model_optimizer_and_input(device)
    device_type = x.device.type
    losses = []

    def step():
        losses.clear()
        if fixed:
            for _ in range(3):
                with torch.autocast(device_type):
                    loss = model(x).square().sum()
                losses.append(update(optimizer, loss))
        else:
            with torch.autocast(device_type):  # keeps its first copy of the weight
                for _ in range(3):
                    loss = model(x).square().sum()
                    losses.append(update(optimizer, loss))
        return model.weight

    def check():  # each update halves the weight, which is exact in any precision
        assert losses == [1, 0.25, 0.0625]
        assert model.weight.item() == 0.125

    return {"step": step, "check": check}


def repro(device):
    return build(device, fixed=False)


def fix(device):
    return build(device, fixed=True)


def reference(device):
    model, optimizer, x = model_optimizer_and_input(device)

    def step():
        for _ in range(3):
            update(optimizer, model(x).square().sum())
        return model.weight

    return {"step": step}


if __name__ == "__main__":
    if not hasattr(torch, "autocast"):
        print(f"torch {torch.__version__}: cannot run here: torch.autocast came with torch 1.10")
        raise SystemExit
    program = repro("cpu")
    program["step"]()
    try:
        program["check"]()
        print(f"torch {torch.__version__}: this release does not have the bug")
    except AssertionError:
        print(f"torch {torch.__version__}: reproduced: the forward passes miss the optimizer's updates")
