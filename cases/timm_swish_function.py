"""timm's memory-efficient Swish and Mish were custom Functions that keep only their input, and compute the
derivative from it. A pull request made their forward passes work in place. torch notes the version of a saved
tensor only once `forward` has returned, so a write inside `forward` goes unnoticed, even after the call of
`save_for_backward`. The outputs are right and nothing is raised, but backward takes the derivative at the
output instead of the input. At -2, it gives 0.38 instead of -0.09.

Fix: multiply out of place. Saving a clone is also right, but uses the memory that the write was meant to spare.
`ctx.mark_dirty` alone does not help, since the saved tensor still holds the output.

Upstream: the pull request changes `mul` to `mul_` on lines 21 and 53 of timm/models/layers/activations.py.
Leave both lines as they were. It was turned down for this reason and no release of timm has the bug, so the
Function here is our own reduction.
"""

# /// script
# requires-python = ">=3.10,<3.13"
# dependencies = ["torch==2.5.1", "numpy"]
#
# [tool.gradcase]
# format = 1
# title = "An in-place Swish proposed for timm overwrites the input that its custom Function keeps for backward"
# report = "https://github.com/huggingface/pytorch-image-models/pull/156"
# library = "timm"
# kind = "misuse"
# affects = "torch.autograd.Function"
# mechanism = "saved-input"
# code = "reduction"
#
# [tool.gradcase.full]
# silent = "gradients"
# write = { source = "x.mul_(x.sigmoid())" }
# expect = [{ repro = "bug" }]
# ///

import torch
from torch.nn import functional


def train(device, activation):
    bias = torch.zeros(3).to(device).requires_grad_()
    x = torch.tensor([-2.0, 0.5, 1.0]).to(device)

    def step():
        loss = activation(x + bias).sum()
        loss.backward()
        return loss

    return {"step": step, "leaves": [bias]}


def build(device, fixed):
    class Swish(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            if fixed:
                return x.mul(x.sigmoid())
            else:
                return x.mul_(x.sigmoid())

        @staticmethod
        def backward(ctx, gradient):
            (x,) = ctx.saved_tensors
            gate = x.sigmoid()
            return gradient * (gate + x * gate * (1 - gate))

    return train(device, Swish.apply)


def repro(device):
    return build(device, fixed=False)


def fix(device):
    return build(device, fixed=True)


def reference(device):
    return train(device, functional.silu)


if __name__ == "__main__":
    cases = [side("cpu") for side in (repro, reference)]
    for case in cases:
        case["step"]()
    found, right = (case["leaves"][0].grad[0].item() for case in cases)
    if abs(found - right) < 1e-6:
        print(f"torch {torch.__version__}: this release does not have the bug")
    else:
        print(f"torch {torch.__version__}: reproduced: the derivative at -2 is {found:.2f}, not {right:.2f}")
