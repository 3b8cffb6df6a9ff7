# /// script
# dependencies = ["torch", "torchvision", "mmsegmentation==0.19.0", "mmcv==1.4.0", "yapf<0.40"]
#
# [tool.gradcase]
# format = 1
# title = "The FPN neck, given an activation, adds its top-down path onto ReLU outputs"
# report = "https://github.com/SwinTransformer/Swin-Transformer-Semantic-Segmentation/issues/60"
# upstream_fix = "https://github.com/open-mmlab/mmsegmentation/pull/1103"
# library = "mmsegmentation"
# mechanism = "saved-output"
#
# [tool.gradcase.full]
# pypi = ["mmsegmentation==0.19.0", "mmcv==1.4.0", "yapf<0.40", "opencv-python-headless<4.12"]
# fix_pypi = ["mmsegmentation==0.20.0", "mmcv==1.4.0", "yapf<0.40", "opencv-python-headless<4.12"]
# source = ["mmcv"]
# without = ["opencv-python"]  # it needs a screen's libraries
# error = { type = "RuntimeError", match = "output 0 of Relu.* is at version 1; expected version 0", phase = "backward" }
# expect = [{ torch = ">=1.10", repro = "bug" }]
#
# [tool.gradcase.minimal]
# error = { type = "RuntimeError", match = "output 0 of Relu.* is at version 1; expected version 0", phase = "backward" }
# expect = [{ torch = ">=1.10", repro = "bug" }]
# ///
"""From torch 1.10, ReLU's backward keeps its result instead of its input. The `FPN` neck adds each coarser
level onto a lateral output with `+=`. That is harmless by default, and fails once `act_cfg` puts a ReLU
at the end of the lateral convolutions.

Fix: upgrade to mmsegmentation 0.20.0, which adds out of place.

mmseg imports mmcv's compiled operators, which this module never calls. A placeholder stands in for
them, and raises if it is called.
"""

import sys
import types

import torch
from torch import nn
from torch.nn import functional


class NoCompiledOperators(types.ModuleType):
    def __getattr__(self, name):
        if name.startswith("__"):
            raise AttributeError(name)

        def refuse(*args, **options):
            raise NotImplementedError(f"mmcv's compiled {name} was called")

        return refuse


def train(device, forward):
    features = [torch.randn(2, 4, size, size).to(device).requires_grad_() for size in (8, 4, 2)]

    def step():
        loss = sum(output.square().mean() for output in forward(features))
        loss.backward()
        return loss

    return {"leaves": features, "step": step}


def repro(device):
    sys.modules.setdefault("mmcv._ext", NoCompiledOperators("mmcv._ext"))
    from mmseg.models.necks import FPN

    return train(device, FPN([4] * 3, out_channels=8, num_outs=3, act_cfg={"type": "ReLU"}).to(device))


def top_down(device, add):
    convs = [nn.Sequential(nn.Conv2d(4, 4, 1), nn.ReLU()).to(device) for _ in range(3)]

    def forward(features):
        laterals = [conv(feature) for conv, feature in zip(convs, features)]
        for level in (1, 0):
            add(laterals, level, functional.interpolate(laterals[level + 1], scale_factor=2))
        return laterals

    return train(device, forward)


def minimal_repro(device):
    def add(laterals, level, coarser):
        laterals[level] += coarser

    return top_down(device, add)


def minimal_fix(device):
    def add(laterals, level, coarser):
        laterals[level] = laterals[level] + coarser

    return top_down(device, add)


if __name__ == "__main__":
    for variant in (repro, minimal_repro, minimal_fix):
        torch.manual_seed(0)
        try:
            print(variant.__name__, "gives", variant("cpu")["step"]())
        except RuntimeError as error:
            print(variant.__name__, "fails:", error)
