# /// script
# dependencies = ["torch", "torchvision"]
#
# [tool.gradcase]
# format = 1
# title = "ops.MLP applies dropout in place to the result that its ReLU saved"
# report = "https://github.com/pytorch/vision/issues/7174"
# upstream_fix = "https://github.com/pytorch/vision/pull/7209"
# library = "torchvision"
# mechanism = "saved-output"
#
# [tool.gradcase.full]
# needs = ["torchvision.ops.MLP"]
# error = { type = "RuntimeError", match = "output 0 of Relu\\w*, is at version \\d+; expected version [1-9]", phase = "backward" }
# expect = [
#   { torch = "<1.12", repro = "n/a", fix = "n/a", reason = "ops.MLP came with torchvision 0.13, for torch 1.12" },
#   { torch = "<2.0", repro = "bug" },
# ]
#
# [tool.gradcase.minimal]
# error = { type = "RuntimeError", match = "output 0 of Relu\\w*, is at version \\d+; expected version [1-9]", phase = "backward" }
# expect = [{ repro = "bug" }]
# ///
"""In torchvision 0.13 and 0.14, `ops.MLP` defaults to `inplace=True` and hands that flag to both the ReLU
and the dropout after it. The ReLU keeps its result for the backward pass, and any dropout rate above zero
overwrites that result. torchvision changed, and torch did not: the minimal level fails on every release.

Fix: pass `inplace=False`, or upgrade to torchvision 0.15, where neither layer works in place by default.
In a model of your own, the ReLU may stay in place; the dropout may not.
"""

import torch
from torch import nn


def train(device, model):
    model.to(device)
    x = torch.randn(4, 3).to(device).requires_grad_()

    def step():
        loss = model(x).square().sum()
        loss.backward()
        return loss

    return {"leaves": [x, model[0].weight], "step": step}


def repro(device):
    from torchvision.ops import MLP

    return train(device, MLP(3, [8, 2], dropout=0.25))


def fix(device):
    from torchvision.ops import MLP

    return train(device, MLP(3, [8, 2], dropout=0.25, inplace=False))


def layers(relu, dropout):
    return nn.Sequential(nn.Linear(3, 8), relu, dropout, nn.Linear(8, 2), dropout)


def reference(device):
    # The repro's loss is no yardstick on a GPU, where dropout in place uses another random kernel.
    return train(device, layers(nn.Threshold(0, 0), nn.Dropout(0.25)))


def minimal_repro(device):
    return train(device, layers(nn.ReLU(inplace=True), nn.Dropout(0.25, inplace=True)))


def minimal_fix(device):
    return train(device, layers(nn.ReLU(inplace=True), nn.Dropout(0.25)))


minimal_reference = reference


if __name__ == "__main__":
    for variant in (repro, fix, minimal_repro, minimal_fix):
        torch.manual_seed(0)
        try:
            print(variant.__name__, "gives", variant("cpu")["step"]())
        except RuntimeError as error:
            print(variant.__name__, "fails:", error)
