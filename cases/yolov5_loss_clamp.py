# /// script
# dependencies = ["torch", "torchvision", "yolov5==6.1.5", "setuptools<80"]
#
# [tool.gradcase]
# format = 1
# title = "YOLOv5's loss clamps integer grid indices in place to a float bound"
# report = "https://github.com/ultralytics/yolov5/issues/8314"
# upstream_fix = "https://github.com/ultralytics/yolov5/pull/8067"
# library = "yolov5"
# mechanism = "dtype"
#
# [tool.gradcase.full]
# pypi = ["yolov5==6.1.5", "opencv-python-headless<4.12"]
# fix_pypi = ["yolov5==6.1.6", "opencv-python-headless<4.12"]
# without = ["boto3", "fire", "opencv-python", "pillow", "protobuf", "sahi", "scipy", "tensorboard", "thop"]
# error = { type = "RuntimeError", match = "result type Float can't be cast to the desired output type [Ll]ong", phase = "forward" }
# expect = [{ torch = ">=1.12", repro = "bug" }]
#
# [tool.gradcase.minimal]
# error = { type = "RuntimeError", match = "result type Float can't be cast to the desired output type [Ll]ong", phase = "forward" }
# expect = [{ torch = ">=1.12", repro = "bug" }]
# ///
"""`ComputeLoss` keeps each target's cell inside the grid with `clamp_`. The indices are integers, and the
upper bound is an element of a float tensor. From torch 1.12, `clamp` promotes its result to the type of its
bounds, and an in-place operation cannot store floats in an integer tensor.

Fix: upgrade to yolov5 6.1.6, which takes the bound from the grid's shape, as an integer. An out-of-place
`clamp` is no fix: it returns floats, which cannot index.
"""

import torch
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


def class_loss_at(device, find_cell):
    classes = torch.randn(4, 4, 2).to(device).requires_grad_()

    def step():
        logits = classes[find_cell()].flatten()
        loss = functional.binary_cross_entropy_with_logits(logits, torch.eye(2)[LABEL].to(device))
        loss.backward()
        return loss

    return {"leaves": [classes], "step": step}


def reference(device):
    return class_loss_at(device, lambda: (ROW, COLUMN))


def clamped_cell(device, bound):
    size = torch.tensor([4.0, 4.0]).to(device)

    def find_cell():
        columns, rows = (torch.tensor([[X, Y]]).to(device) * size).long().T
        return rows.clamp_(0, bound(size[1] - 1)), columns.clamp_(0, bound(size[0] - 1))

    return class_loss_at(device, find_cell)


def minimal_repro(device):
    return clamped_cell(device, bound=lambda last: last)


def minimal_fix(device):
    return clamped_cell(device, bound=int)


minimal_reference = reference


if __name__ == "__main__":
    for variant in (repro, minimal_repro, minimal_fix):
        torch.manual_seed(0)
        try:
            print(variant.__name__, "gives", variant("cpu")["step"]())
        except RuntimeError as error:
            print(variant.__name__, "fails:", error)
