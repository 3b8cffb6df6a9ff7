"""`ComputeLoss` keeps each target's cell inside the grid with `clamp_`. The indices are integers, and the
upper bound is an element of a float tensor. From torch 1.12, `clamp` promotes its result to the type of its
bounds, and an in-place operation cannot store floats in an integer tensor. The loss raises:

    RuntimeError: result type Float can't be cast to the desired output type long int

Fix: upgrade to yolov5 6.1.6, or make the bound an integer. An out-of-place `clamp` is no fix: it returns
floats, which cannot index. The bug is measured in yolov5 6.1.0 to 6.1.5; the case cannot run on the releases
before.

Upstream: in the yolov5 package 6.1.5, line 228 of yolov5/utils/loss.py takes both bounds from the float
tensor `gain`. Take them from the shape of the predictions, as 6.1.6 does.
"""

# /// script
# requires-python = ">=3.8,<3.11"
# dependencies = [
#   "torch==1.12.1",
#   "torchvision==0.13.1",
#   "yolov5==6.1.5",
#   "opencv-python-headless<4.12",
#   "setuptools<80",
#   "numpy<2",
# ]
#
# [tool.uv]
# # The headless OpenCV needs no display libraries.
# override-dependencies = ["opencv-python; sys_platform == 'never'"]
#
# [tool.gradcase]
# format = 1
# title = "YOLOv5's ComputeLoss clamps integer grid indices in place to a float bound"
# report = "https://github.com/ultralytics/yolov5/issues/8314"
# upstream_fix = "https://github.com/ultralytics/yolov5/pull/8067"
# library = "yolov5"
# kind = "defect"
# affects = "yolov5.utils.loss.ComputeLoss"
# source_has = ["ComputeLoss|compute_loss"]
# mechanism = "dtype"
#
# [tool.gradcase.full]
# pypi = ["yolov5==6.1.5", "opencv-python-headless<4.12"]
# fix_pypi = ["yolov5==6.1.6", "opencv-python-headless<4.12"]
# without = ["boto3", "fire", "opencv-python", "pillow", "protobuf", "sahi", "scipy", "tensorboard", "thop"]
# error = { type = "RuntimeError", match = "result type Float can't be cast to the desired output type [Ll]ong", phase = "forward" }
# write = { file = "yolov5/utils/loss.py", line = 228, source = "indices.append((b, a, gj.clamp_(0, gain[3] - 1), gi.clamp_(0, gain[2] - 1)))  # image, anchor, grid indices" }
# expect = [{ torch = ">=1.12", repro = "bug" }]
#
# [tool.gradcase.minimal]
# error = { type = "RuntimeError", match = "result type Float can't be cast to the desired output type [Ll]ong", phase = "forward" }
# write = { source = "cells = rows.clamp_(0, size[1] - 1), columns.clamp_(0, size[0] - 1)" }
# expect = [{ torch = ">=1.12", repro = "bug" }]
# ///

import torch
from torch import nn
from torch.nn import functional

# The target lies on the right edge of a 4 by 4 grid, so its column has to be clamped from 4 to 3.
X, Y, ROW, COLUMN, LABEL = 1.0, 0.375, 1, 3, 1
ONE_LAYER = {
    "nc": 2,
    "depth_multiple": 1,
    "width_multiple": 1,
    "anchors": [[8, 8]],
    "backbone": [[-1, 1, "Conv", [8, 3, 8]]],
    "head": [[[0], 1, "Detect", ["nc", "anchors"]]],
}


def repro(device):
    from yolov5.models.yolo import Model
    from yolov5.utils.loss import ComputeLoss

    classes = torch.randn(4, 4, 2).to(device).requires_grad_()
    boxes = torch.randn(4, 4, 5).to(device)
    targets = torch.tensor([[0, LABEL, X, Y, 0.25, 0.25]]).to(device)
    model = Model(dict(ONE_LAYER)).to(device)
    model.hyp = {"box": 1, "obj": 1, "cls": 1, "obj_pw": 1.0, "cls_pw": 1.0, "fl_gamma": 0, "anchor_t": 4}

    def step():
        predictions = torch.cat([boxes, classes], dim=-1)[None, None]
        loss, (_, _, class_loss) = ComputeLoss(model)([predictions], targets)
        loss.backward()
        return class_loss

    return {"leaves": [classes], "step": step}


def loss_of(logits):
    return functional.binary_cross_entropy_with_logits(logits, torch.eye(2)[LABEL].to(logits.device))


def reference(device):
    classes = torch.randn(4, 4, 2).to(device).requires_grad_()

    def step():
        loss = loss_of(classes[ROW, COLUMN])
        loss.backward()
        return loss

    return {"leaves": [classes], "step": step}


class ClassLoss(nn.Module):
    def __init__(self, fixed):
        super().__init__()
        self.fixed = fixed

    def forward(self, classes, centres):
        size = centres.new_tensor([classes.shape[1], classes.shape[0]])
        columns, rows = (centres * size).long().T
        if self.fixed:
            cells = rows.clamp_(0, classes.shape[0] - 1), columns.clamp_(0, classes.shape[1] - 1)
        else:
            cells = rows.clamp_(0, size[1] - 1), columns.clamp_(0, size[0] - 1)  # `size` holds floats
        return loss_of(classes[cells].flatten())


def build_minimal(device, fixed):
    criterion = ClassLoss(fixed)
    classes = torch.randn(4, 4, 2).to(device).requires_grad_()
    centres = torch.tensor([[X, Y]]).to(device)

    def step():
        loss = criterion(classes, centres)
        loss.backward()
        return loss

    return {"step": step}


def minimal_repro(device):
    return build_minimal(device, fixed=False)


def minimal_fix(device):
    return build_minimal(device, fixed=True)


minimal_reference = reference


if __name__ == "__main__":
    torch.manual_seed(0)
    try:
        case = repro("cpu")
    except ImportError:
        print("The full level needs yolov5 6.1.5 and torchvision, so the minimal level runs.")
        case = minimal_repro("cpu")
    try:
        case["step"]()
        print(f"torch {torch.__version__}: this release does not have the bug")
    except RuntimeError as error:
        if "can't be cast to the desired output type" not in str(error):
            raise
        print(f"torch {torch.__version__}: reproduced: {error}")
