"""`for image in batch` calls `unbind`, whose views autograd does not let you write to. With
`normalize=True, scale_each=True`, `make_grid` rescales each of them in place, so torchvision 0.8 cannot
draw a batch that requires grad, such as a convolution's kernels. The call raises:

    RuntimeError: Output 0 of UnbindBackward is a view and is being modified inplace. This view is the output of a function that returns multiple views. Such functions do not allow the output views to be modified inplace. You should replace the inplace operation by an out-of-place one.

Fix: detach what you only want to look at. Where the gradient is needed, rescale out of place and stack the
results. torchvision changed, and torch did not: the minimal level fails on every release.

Upstream: in torchvision 0.8, line 74 of torchvision/utils.py iterates over the batch, and line 64 writes to
each image. Run `make_grid` under `no_grad`, as torchvision does from 0.9.
"""

# /// script
# requires-python = ">=3.8,<3.10"
# dependencies = ["torch==1.7.1", "torchvision==0.8.2", "numpy<2"]
#
# [tool.gradcase]
# format = 1
# title = "torchvision's make_grid normalises a batch that requires grad by writing to each image in a loop"
# report = "https://github.com/pytorch/vision/issues/3025"
# library = "torchvision"
# kind = "defect"
# affects = "torchvision.utils.make_grid"
# mechanism = "multi-output-view"
#
# [tool.gradcase.full]
# needs = ["torchvision"]
# error = { type = "RuntimeError", match = "Output 0 of Unbind\\w* is a view and is being modified inplace", phase = "forward" }
# write = { file = "torchvision/utils.py", line = 64, source = "img.clamp_(min=min, max=max)" }
# expect = [{ torch = "<1.8", repro = "bug" }]
#
# [tool.gradcase.minimal]
# error = { type = "RuntimeError", match = "Output 0 of Unbind\\w* is a view and is being modified inplace", phase = "forward" }
# write = { source = "image.sub_(image.min()).div_(image.max())" }
# expect = [{ repro = "bug" }]
# ///

import torch
from torch import nn


def build(device, fixed):
    from torchvision.utils import make_grid

    kernels = nn.Conv2d(3, 2, 2).to(device).weight

    def step():
        if fixed:
            return make_grid(kernels.detach(), padding=0, normalize=True, scale_each=True)
        else:
            return make_grid(kernels, padding=0, normalize=True, scale_each=True)

    return {"step": step}


def repro(device):
    return build(device, fixed=False)


def fix(device):
    return build(device, fixed=True)


def reference(device):
    from torchvision.utils import make_grid

    kernels = nn.Conv2d(3, 2, 2).to(device).weight
    return {"step": lambda: torch.cat([make_grid(each, normalize=True) for each in kernels.detach()], dim=2)}


class Rescale(nn.Module):
    def __init__(self, fixed):
        super().__init__()
        self.fixed = fixed

    def forward(self, batch):
        if self.fixed:
            batch = torch.stack([(image - image.min()) / (image.max() - image.min()) for image in batch])
        else:
            for image in batch:
                image.sub_(image.min()).div_(image.max())
        return batch


def build_minimal(device, fixed):
    model = Rescale(fixed)
    batch = torch.randn(2, 3, 2, 2).to(device).requires_grad_()

    def step():
        loss = model(batch.clone()).square().sum()
        loss.backward()
        return loss

    return {"step": step}


def minimal_repro(device):
    return build_minimal(device, fixed=False)


def minimal_fix(device):
    return build_minimal(device, fixed=True)


if __name__ == "__main__":
    torch.manual_seed(0)
    try:
        case = repro("cpu")
    except ImportError:
        print("The full level needs torchvision (0.8 has the bug), so the minimal level runs.")
        case = minimal_repro("cpu")
    try:
        case["step"]()
        print(f"torch {torch.__version__}: this release does not have the bug")
    except RuntimeError as error:
        if "is a view and is being modified inplace" not in str(error):
            raise
        print(f"torch {torch.__version__}: reproduced: {error}")
