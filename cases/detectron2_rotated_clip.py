"""detectron2's box predictor decodes the boxes of a whole batch, and hands each image its share with `split`.
For rotated boxes, it then normalises the angles and clips the boxes in place. `eval()` does not turn autograd
off, so a call outside `no_grad`, as when the model is traced, writes to a view that autograd cannot follow.
From torch 1.9, the forward pass raises:

    RuntimeError: Output 0 of SelectBackward0 is a view and is being modified inplace. This view is the output of a function that returns multiple views. Such functions do not allow the output views to be modified inplace. You should replace the inplace operation by an out-of-place one.

Fix: run inference under `torch.no_grad()`. Upstream's fix does so for each image's boxes, and came after the
release of 0.6. The bug is measured in detectron2 0.6.

Upstream: in detectron2 0.6, line 107 of `detectron2/modeling/roi_heads/rotated_fast_rcnn.py` calls `clip`,
whose first write is at `detectron2/structures/rotated_boxes.py`, line 251. Decorate
`fast_rcnn_inference_single_image_rotated` with `torch.no_grad()`.

The suppression of overlapping boxes comes after the write, and is a compiled operator. These boxes do not
overlap, so the full level only sorts them by score in its place. Where only detectron2's Python files are
installed, a placeholder stands in for `detectron2._C`, and raises if it is called.
"""

# /// script
# # detectron2 is not on PyPI, so `uv run` gives the minimal level.
# requires-python = ">=3.8,<3.10"
# dependencies = ["torch==1.10.2", "numpy<1.24", "setuptools<80"]
#
# [tool.gradcase]
# format = 1
# title = "With autograd on, detectron2's rotated-box inference clips boxes that are views from split"
# report = "https://github.com/facebookresearch/detectron2/pull/4249"
# upstream_fix = "https://github.com/facebookresearch/detectron2/commit/e091a07ef573915056f8c2191b774aad0e38d09c"
# library = "detectron2"
# kind = "defect"
# affects = "detectron2.modeling.roi_heads.rotated_fast_rcnn.RotatedFastRCNNOutputLayers"
# mechanism = "multi-output-view"
# share_imports = false
# patch = [{ file = "detectron2/modeling/roi_heads/rotated_fast_rcnn.py", old = "def fast_rcnn_inference_single_image_rotated(", new = "@torch.no_grad()\ndef fast_rcnn_inference_single_image_rotated(" }]
#
# [tool.gradcase.full]
# conda = ["detectron2==0.6"]
# pypi = ["pillow<10; python_version < '3.11'"]  # for the builds that use Image.LINEAR
# python_part = ["detectron2"]
# python_part_needs = ["cloudpickle", "fvcore==0.1.5.post20221221", "iopath==0.1.9", "omegaconf==2.3.0", "pycocotools", "yacs"]
# source = ["antlr4-python3-runtime", "fvcore"]
# without = ["matplotlib"]
# needs = ["torch.jit.script", "torch.jit.script_if_tracing"]
# error = { type = "RuntimeError", match = "is a view and is being modified inplace. This view is (the|an) output of a function that returns multiple views", phase = "forward" }
# write = { file = "detectron2/structures/rotated_boxes.py", line = 251, source = "self.tensor[:, 4] = (self.tensor[:, 4] + 180.0) % 360.0 - 180.0" }
# expect = [
#   { torch = "<1.8", repro = "n/a", fix = "n/a", reason = "detectron2 0.6 uses torch.jit.script_if_tracing, which came in torch 1.8" },
#   { torch = ">=2.16", repro = "n/a", fix = "n/a", reason = "detectron2 and fvcore use torch.jit.script, which is gone" },
#   { torch = ">=1.9", repro = "bug" },
# ]
#
# [tool.gradcase.minimal]
# error = { type = "RuntimeError", match = "is a view and is being modified inplace. This view is (the|an) output of a function that returns multiple views", phase = "forward" }
# write = { source = "boxes[:, 4] = (boxes" }
# expect = [{ torch = ">=1.9", repro = "bug" }]
# ///

import importlib.util
import sys
import types
from unittest import mock

import torch
from torch import nn

IMAGE_SIZE = (64, 64)
PROPOSALS = [[4.0, 10.0, 16.0, 8.0, 0.0], [44.0, 44.0, 12.0, 6.0, 200.0]]  # centre, size and angle


class Placeholder(types.ModuleType):
    def __getattr__(self, name):
        if name.startswith("__"):
            raise AttributeError(name)

        def refuse(*args, **options):
            raise NotImplementedError(f"{self.__name__}.{name} is a placeholder, and was called")

        return refuse


def sort_by_score(boxes, scores, classes, threshold):
    return scores.argsort(descending=True)


def with_detectron2(device, fixed):
    if "detectron2._C" not in sys.modules and not importlib.util.find_spec("detectron2._C"):
        sys.modules["detectron2._C"] = Placeholder("detectron2._C")
    from detectron2.modeling.box_regression import Box2BoxTransformRotated
    from detectron2.modeling.roi_heads import rotated_fast_rcnn
    from detectron2.structures import Instances, RotatedBoxes

    transform = Box2BoxTransformRotated(weights=(10.0, 10.0, 5.0, 5.0, 1.0))
    predictor = rotated_fast_rcnn.RotatedFastRCNNOutputLayers(4, box2box_transform=transform, num_classes=1)
    predictor.to(device).eval()
    proposals = [Instances(IMAGE_SIZE, proposal_boxes=RotatedBoxes(torch.tensor(PROPOSALS).to(device)))]
    features = torch.randn(2, 4).to(device)

    def step():
        predictions = predictor(features)
        with mock.patch.object(rotated_fast_rcnn, "batched_nms_rotated", sort_by_score):
            if fixed:
                with torch.no_grad():
                    (detections,), _ = predictor.inference(predictions, proposals)
            else:
                (detections,), _ = predictor.inference(predictions, proposals)
        return detections.pred_boxes.tensor, detections.scores

    return {"step": step}


def repro(device):
    return with_detectron2(device, fixed=False)


def fix(device):
    return with_detectron2(device, fixed=True)


def normalise_angles(boxes):
    boxes[:, 4] = (boxes[:, 4] + 180) % 360 - 180
    return boxes


def with_torch_alone(device, fixed):
    regress = nn.Linear(4, 5).to(device).eval()
    proposals, features = torch.tensor(PROPOSALS).to(device), torch.randn(2, 4).to(device)

    def step():
        boxes_per_image = (proposals + regress(features)).split([1, 1])
        if fixed:
            with torch.no_grad():
                return [normalise_angles(boxes).clone() for boxes in boxes_per_image]
        else:
            return [normalise_angles(boxes).clone() for boxes in boxes_per_image]

    return {"step": step}


def minimal_repro(device):
    return with_torch_alone(device, fixed=False)


def minimal_fix(device):
    return with_torch_alone(device, fixed=True)


if __name__ == "__main__":
    build = repro
    if not importlib.util.find_spec("detectron2"):
        print("The full level needs detectron2 0.6, from conda-forge. This is the minimal level.")
        build = minimal_repro
    torch.manual_seed(0)
    try:
        build("cpu")["step"]()
        print(f"torch {torch.__version__}: this release does not have the bug")
    except RuntimeError as error:
        if "is a view and is being modified inplace" not in str(error):
            raise
        print(f"torch {torch.__version__}: reproduced: {error}")
