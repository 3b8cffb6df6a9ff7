"""A function under `grad`, `vjp` or `jacrev` may not write to a tensor that it captured from outside. In
training, BatchNorm does: it counts the batch in `num_batches_tracked`, and updates its running statistics.
The forward pass raises:

    RuntimeError: During a grad (vjp, jvp, grad, etc) transform, the function provided attempted to call in-place operation (aten::add_.Tensor) that would mutate a captured Tensor. This is not supported; please rewrite the function being transformed to explicitly accept the mutated Tensor(s) as inputs.

Fix: build the layer with `track_running_stats=False`, which gives the same outputs in training but keeps no
statistics for evaluation. `model.eval()` also stops the error, but normalises by the stored statistics
instead of the batch's, and so differentiates another function.

Upstream: in torch 2.5.1, the refused write is the count on line 173 of torch/nn/modules/batchnorm.py. The
transforms refuse it on purpose, so the change belongs in your model.
"""

# /// script
# requires-python = ">=3.10,<3.13"
# dependencies = ["torch==2.5.1", "numpy"]
#
# [tool.gradcase]
# format = 1
# title = "torch.func.grad (functorch) refuses a BatchNorm that updates its running statistics"
# report = "https://github.com/pytorch/pytorch/issues/85533"
# library = "torch"
# kind = "misuse"
# affects = "torch.func.grad"
# mechanism = "func-transform"
#
# [tool.gradcase.full]
# error = { type = "RuntimeError", match = "in-place operation \\(aten::add_\\.Tensor\\) that would mutate a captured Tensor", phase = "forward" }
# write = { source = "gradient = func_grad(lambda x: model(x).sum())" }
# expect = [
#   { torch = "<1.13", repro = "n/a", fix = "n/a", reason = "torch has no function transforms before 1.13" },
#   { repro = "bug" },
# ]
# ///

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


def build(device, fixed):
    if fixed:
        norm = nn.BatchNorm1d(2, track_running_stats=False)
    else:
        norm = nn.BatchNorm1d(2)  # writes to its buffers in each forward
    model = nn.Sequential(nn.Linear(3, 2), norm, nn.Tanh()).to(device)
    x = torch.randn(4, 3).to(device)
    gradient = func_grad(lambda x: model(x).sum())

    def check():
        assert norm.running_mean is None or norm.num_batches_tracked == 1, "statistics without their count"

    return {"step": lambda: gradient(x), "check": check}


def repro(device):
    return build(device, fixed=False)


def fix(device):
    return build(device, fixed=True)


def reference(device):
    linear = nn.Linear(3, 2).to(device)
    x = torch.randn(4, 3).to(device)

    def step():
        leaf = x.clone().requires_grad_()
        y = linear(leaf)
        normalised = (y - y.mean(dim=0)) / (y.var(dim=0, unbiased=False) + 1e-5).sqrt()
        return torch.autograd.grad(normalised.tanh().sum(), leaf)[0]

    return {"step": step}


if __name__ == "__main__":
    torch.manual_seed(0)
    try:
        repro("cpu")["step"]()
        print(f"torch {torch.__version__}: this release does not have the bug")
    except unittest.SkipTest as reason:
        print(f"torch {torch.__version__}: cannot run here: {reason}")
    except RuntimeError as error:
        if "would mutate a captured Tensor" not in str(error):
            raise
        print(f"torch {torch.__version__}: reproduced: {error}")
