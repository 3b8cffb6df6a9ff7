"""After a write to a view, autograd rebuilds the way from the base to the view. It normally does so from the
view's strides. For `view_as_real`, whose dtype differs from its base's, it replays the calls that made the view,
and an in-place `transpose_` is never added to those. The backward pass therefore lacks the transposition.
For a square matrix nothing is raised and the values are right, but each gradient arrives at the mirrored element.

Fix: transpose out of place, with `parts = parts.transpose(0, 1)`, which is also only a view.

Upstream: in-place view operators such as `transpose_` have to update the `view_fn` that autograd keeps for a
view. This advice is not proven, because the change is in compiled code.
"""

# /// script
# requires-python = ">=3.10,<3.13"
# dependencies = ["torch==2.10.0", "numpy"]
#
# [tool.gradcase]
# format = 1
# title = "After transpose_ on a view from view_as_real, a write to the view sends gradients to the wrong elements"
# report = "https://github.com/pytorch/pytorch/issues/49825"
# library = "torch"
# kind = "defect"
# affects = "torch.view_as_real"
# mechanism = "aliasing"
#
# [tool.gradcase.full]
# silent = "gradients"
# write = { source = "parts.transpose_(0, 1)" }
# expect = [{ repro = "bug" }]
# ///

import torch


def pairs_and_target(device):
    return torch.randn(3, 3, 2).to(device).requires_grad_(), torch.randn(3, 3, 2).to(device)


def build(device, fixed):
    pairs, target = pairs_and_target(device)

    def step():
        spectrum = torch.view_as_complex(pairs).clone()
        parts = torch.view_as_real(spectrum)
        if fixed:
            parts = parts.transpose(0, 1)
        else:
            parts.transpose_(0, 1)  # is left out when autograd replays the view
        parts -= target
        loss = parts.square().sum()
        loss.backward()
        return loss

    return {"step": step, "leaves": [pairs]}


def repro(device):
    return build(device, fixed=False)


def fix(device):
    return build(device, fixed=True)


def reference(device):
    pairs, target = pairs_and_target(device)

    def step():
        loss = (pairs - target.transpose(0, 1)).square().sum()
        loss.backward()
        return loss

    return {"step": step, "leaves": [pairs]}


def gradient(side):
    torch.manual_seed(0)
    program = side("cpu")
    program["step"]()
    return program["leaves"][0].grad


if __name__ == "__main__":
    found, right = gradient(repro), gradient(reference)
    if torch.allclose(found, right, atol=1e-6):
        print(f"torch {torch.__version__}: this release does not have the bug")
    else:
        print(
            f"torch {torch.__version__}: reproduced: the gradient is off by {(found - right).norm() / right.norm():.0%}"
        )
