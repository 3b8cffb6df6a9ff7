# /// script
# dependencies = ["torch", "torchvision"]
#
# [tool.gradcase]
# format = 1
# title = "make_grid normalises each image of a batch that requires grad by writing to it in a loop"
# report = "https://github.com/pytorch/vision/issues/3025"
# library = "torchvision"
# mechanism = "multi-output-view"
#
# [tool.gradcase.full]
# needs = ["torchvision"]
# error = { type = "RuntimeError", match = "Output 0 of Unbind\\w* is a view and is being modified inplace", phase = "forward" }
# expect = [{ torch = "<1.8", repro = "bug" }]
#
# [tool.gradcase.minimal]
# error = { type = "RuntimeError", match = "Output 0 of Unbind\\w* is a view and is being modified inplace", phase = "forward" }
# expect = [{ repro = "bug" }]
# ///
"""`for image in batch` calls `unbind`, whose views autograd does not let you write to. With
`normalize=True, scale_each=True`, `make_grid` rescales each of them in place, so torchvision 0.8 cannot
draw a batch that requires grad, such as a convolution's kernels. torchvision changed, and torch did not:
the minimal level fails on every release.

Fix: detach what you only want to look at. From 0.9, `make_grid` runs under `no_grad` by itself. Where the
gradient is needed, rescale out of place and stack the results.
"""

import torch
from torch import nn


def draw_kernels(device, draw):
    from torchvision.utils import make_grid

    kernels = nn.Conv2d(3, 2, 2).to(device).weight
    return {"step": lambda: draw(make_grid, kernels)}


def repro(device):
    def draw(make_grid, kernels):
        return make_grid(kernels, padding=0, normalize=True, scale_each=True)

    return draw_kernels(device, draw)


def fix(device):
    def draw(make_grid, kernels):
        return make_grid(kernels.detach(), padding=0, normalize=True, scale_each=True)

    return draw_kernels(device, draw)


def reference(device):
    def draw(make_grid, kernels):
        return torch.cat([make_grid(kernel, normalize=True) for kernel in kernels.detach()], dim=2)

    return draw_kernels(device, draw)


def rescaling(device, rescale):
    batch = torch.randn(2, 3, 2, 2).to(device).requires_grad_()

    def step():
        loss = rescale(batch.clone()).square().sum()
        loss.backward()
        return loss

    return {"leaves": [batch], "step": step}


def minimal_repro(device):
    def rescale(batch):
        for image in batch:
            image.sub_(image.min()).div_(image.max())
        return batch

    return rescaling(device, rescale)


def minimal_fix(device):
    def rescale(batch):
        return torch.stack([(image - image.min()) / (image.max() - image.min()) for image in batch])

    return rescaling(device, rescale)


if __name__ == "__main__":
    for variant in (repro, fix, minimal_repro, minimal_fix):
        torch.manual_seed(0)
        try:
            print(variant.__name__, "gives", variant("cpu")["step"]())
        except RuntimeError as error:
            print(variant.__name__, "fails:", error)
