# /// script
# dependencies = ["torch", "kornia==0.6.3"]
#
# [tool.gradcase]
# format = 1
# title = "distance_transform grows its boundary in place, after padding has saved it"
# report = "https://github.com/kornia/kornia/issues/1579"
# upstream_fix = "https://github.com/kornia/kornia/pull/1584"
# library = "kornia"
# mechanism = "saved-input"
#
# [tool.gradcase.full]
# pypi = ["kornia==0.6.3"]
# fix_pypi = ["kornia==0.6.4"]
# needs = ["torch.nan_to_num", "torch.jit.script"]
# error = { type = "RuntimeError", match = "output 0 of (IndexPut|MaskedFill|Clone).* is at version \\d; expected version \\d", phase = "backward" }
# expect = [
#   { torch = "<1.8", repro = "n/a", fix = "n/a", reason = "kornia calls torch.nan_to_num, which came in torch 1.8" },
#   { torch = ">=2.16", repro = "n/a", fix = "n/a", reason = "kornia uses torch.jit.script, which is gone" },
#   { repro = "bug" },
# ]
#
# [tool.gradcase.minimal]
# error = { type = "RuntimeError", match = "output 0 of (IndexPut|MaskedFill|Clone).* is at version \\d; expected version \\d", phase = "backward" }
# expect = [{ repro = "bug" }]
# ///
"""`distance_transform` works in rounds: it filters a boundary image, and then marks the pixels that it has
reached by assigning to that image through a mask. The filter pads by replication, and that padding keeps
its input for the backward pass. Cloning the image once, before the loop, protects only the caller's copy.

Fix: upgrade to kornia 0.6.4, which makes a new boundary in each round with `torch.where`.
"""

import torch
from torch.nn import functional


def train(device, transform):
    image = torch.rand(1, 1, 4, 4).to(device).requires_grad_()

    def step():
        loss = transform(image).square().sum()
        loss.backward()
        return loss

    return {"leaves": [image], "step": step}


def repro(device):
    from kornia.contrib import distance_transform

    return train(device, distance_transform)


def rounds(device, mark):
    def transform(image):
        boundary, distance = image.clone(), 0
        for _ in range(2):
            nearness = functional.avg_pool2d(functional.pad(boundary, [1] * 4, mode="replicate"), 3, stride=1)
            distance = distance - nearness.log()
            boundary = mark(boundary, nearness > 0.5)
        return distance

    return train(device, transform)


def minimal_repro(device):
    def mark(boundary, reached):
        boundary[reached] = 1
        return boundary

    return rounds(device, mark)


def minimal_fix(device):
    def mark(boundary, reached):
        return torch.where(reached, torch.ones_like(boundary), boundary)

    return rounds(device, mark)


if __name__ == "__main__":
    for variant in (repro, minimal_repro, minimal_fix):
        torch.manual_seed(0)
        try:
            print(variant.__name__, "gives", variant("cpu")["step"]())
        except RuntimeError as error:
            print(variant.__name__, "fails:", error)
