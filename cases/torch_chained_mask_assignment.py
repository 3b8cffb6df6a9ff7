"""`x[mask] = 0` is one assignment to `x`. With a second index, as in `x[mask][:, 0] = 0`, Python first reads
`x[mask]`, which for a mask or a list of indices is a copy, and then assigns to that copy. Nothing is raised: the
scores that should have been cleared stay in the loss, and get a gradient. The same line works if the first
index is a slice, which gives a view. It has been reported many times:
https://github.com/pytorch/pytorch/issues/20962
https://github.com/pytorch/pytorch/issues/80155
https://github.com/pytorch/pytorch/issues/133456

Fix: use one index, `x[mask, 0] = 0`, or take the view first, `x[:, 0][mask] = 0`.

Upstream: torch copies on purpose, as NumPy does, so the change belongs in your code.
"""

# /// script
# requires-python = ">=3.10,<3.13"
# dependencies = ["torch==2.10.0", "numpy"]
#
# [tool.gradcase]
# format = 1
# title = "`x[mask][:, 0] = 0` writes to a temporary copy, and leaves x unchanged"
# report = "https://github.com/pytorch/pytorch/issues/32579"
# library = "torch"
# kind = "misuse"
# affects = "torch.Tensor.__setitem__"
# mechanism = "lost-write"
#
# [tool.gradcase.full]
# silent = "values"
# write = { source = "scores[mask][:, 0] = 0" }
# expect = [{ repro = "bug" }]
# ///

import torch
from torch import nn


def layer_input_and_mask(device):
    mask = torch.tensor([False, True, True, False])
    return nn.Linear(3, 2).to(device), torch.randn(4, 3).to(device), mask.to(device)


def build(device, fixed):
    linear, x, mask = layer_input_and_mask(device)

    def step():
        scores = linear(x)
        if fixed:
            scores[mask, 0] = 0
        else:
            scores[mask][:, 0] = 0  # writes to a copy
        scores.square().sum().backward()
        return scores

    return {"step": step}


def repro(device):
    return build(device, fixed=False)


def fix(device):
    return build(device, fixed=True)


def reference(device):
    linear, x, mask = layer_input_and_mask(device)

    def step():
        first, second = linear(x).unbind(dim=1)
        scores = torch.stack([first * ~mask, second], dim=1)
        scores.square().sum().backward()
        return scores

    return {"step": step}


def first_result(side):
    torch.manual_seed(0)
    return side("cpu")["step"]()


if __name__ == "__main__":
    found, right = first_result(repro), first_result(reference)
    if torch.allclose(found, right, atol=1e-6):
        print(f"torch {torch.__version__}: this release does not have the bug")
    else:
        print(f"torch {torch.__version__}: reproduced: {(found != right).sum()} scores were not cleared")
