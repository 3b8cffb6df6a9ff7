# /// script
# dependencies = ["torch"]
#
# [tool.gradcase]
# format = 1
# title = "torch.func.grad refuses a BatchNorm that updates its running statistics"
# report = "https://github.com/pytorch/pytorch/issues/85533"
# library = "torch"
# mechanism = "func-transform"
#
# [tool.gradcase.full]
# error = { type = "RuntimeError", match = "in-place operation \\(aten::add_\\.Tensor\\) that would mutate a captured Tensor", phase = "forward" }
# expect = [
#   { torch = "<1.13", repro = "n/a", fix = "n/a", reason = "torch has no function transforms before 1.13" },
#   { repro = "bug" },
# ]
# ///
"""A function under `grad`, `vjp` or `jacrev` may not write to a tensor that it captured from outside. In
training, BatchNorm does: it counts the batch in `num_batches_tracked`, and updates its running statistics.

Fix: build the layer with `track_running_stats=False`, which gives the same outputs in training but keeps
no statistics for evaluation. `model.eval()` also stops the error, but normalises by the stored statistics
instead of the batch's, and so differentiates another function.
"""

import unittest

import torch
from torch import nn


def func_grad(function):
    try:
        from torch.func import grad
    except ImportError:
        try:
            from functorch import grad  # its name in torch 1.13
        except ImportError:
            raise unittest.SkipTest("this release has no function transforms") from None
    return grad(function)


def build(device, grad, **options):
    model = nn.Sequential(nn.Linear(3, 2), nn.BatchNorm1d(2, **options), nn.Tanh()).to(device)
    x = torch.randn(4, 3).to(device)
    gradient = grad(lambda x: model(x).sum())
    return {"step": lambda: gradient(x)}


def repro(device):
    return build(device, func_grad)


def fix(device):
    return build(device, func_grad, track_running_stats=False)


def reference(device):
    def plain_grad(function):
        return lambda x: torch.autograd.grad(function(x.requires_grad_()), x)[0]

    return build(device, plain_grad)


if __name__ == "__main__":
    for variant in (repro, fix):
        torch.manual_seed(0)
        try:
            print(variant.__name__, "gives", variant("cpu")["step"]())
        except RuntimeError as error:
            print(variant.__name__, "fails:", error)
