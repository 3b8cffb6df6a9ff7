"""The inner loop of meta-learning adapts a copy of a weight, which is no leaf. `backward(inputs=[copy])` fills its
`.grad` through `retain_grad`, which hooks the copy's `grad_fn` once. An update in place gives the copy a new
`grad_fn`. Before torch 1.13 the hook stays on the old one, which the next backward pass does not reach, so `.grad`
remains `None`. A loop that passes over tensors without a gradient, as optimizers do, raises nothing and makes only
its first update.

Fix: upgrade to torch 1.13, or update out of place. `torch.autograd.grad` needs no hook, and is right too.

Upstream: torch 1.13 moves the hook of `retain_grad` to the new `grad_fn` when a tensor is written, in
torch/csrc/autograd/variable.cpp.
"""

# /// script
# requires-python = ">=3.8,<3.11"
# dependencies = ["torch==1.12.1", "numpy<2"]
#
# [tool.gradcase]
# format = 1
# title = "backward(inputs=...) no longer fills the gradient of a non-leaf tensor once it has been updated in place"
# report = "https://github.com/pytorch/pytorch/issues/79708"
# upstream_fix = "https://github.com/pytorch/pytorch/pull/79996"
# library = "torch"
# kind = "defect"
# affects = "torch.Tensor.backward"
# mechanism = "hook"
#
# [tool.gradcase.full]
# silent = "values"
# write = { source = "adapted -= 0.25 * adapted.grad" }
# expect = [
#   { torch = "<1.10", repro = "n/a", fix = "n/a", reason = "backward takes no non-leaf inputs before torch 1.10" },
#   { torch = "<1.13", repro = "bug" },
# ]
# ///

import unittest

import torch


def weight_and_target(device):
    return torch.zeros(2).to(device).requires_grad_(), torch.tensor([4.0, 8.0]).to(device)


def build(device, fixed):
    if tuple(int(part) for part in torch.__version__.split(".")[:2]) < (1, 10):
        raise unittest.SkipTest("backward takes no non-leaf inputs before torch 1.10")
    weight, target = weight_and_target(device)

    def step():
        adapted = weight.clone()
        for _ in range(2):
            adapted.grad = None
            (adapted - target).square().sum().backward(inputs=[adapted])
            if adapted.grad is None:
                continue
            if fixed:
                adapted = adapted - 0.25 * adapted.grad
            else:
                adapted -= 0.25 * adapted.grad  # leaves the hook behind
        return adapted.detach()

    return {"step": step}


def repro(device):
    return build(device, fixed=False)


def fix(device):
    return build(device, fixed=True)


def reference(device):
    weight, target = weight_and_target(device)

    def step():
        adapted = weight.clone()
        for _ in range(2):
            (gradient,) = torch.autograd.grad((adapted - target).square().sum(), adapted)
            adapted = adapted - 0.25 * gradient
        return adapted.detach()

    return {"step": step}


if __name__ == "__main__":
    try:
        found, right = (side("cpu")["step"]().tolist() for side in (repro, reference))
    except unittest.SkipTest as reason:
        print(f"torch {torch.__version__}: cannot run here: {reason}")
        raise SystemExit from None
    if found == right:
        print(f"torch {torch.__version__}: this release does not have the bug")
    else:
        print(f"torch {torch.__version__}: reproduced: the adapted weight is {found}, not {right}")
