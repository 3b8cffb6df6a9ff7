"""With `mode="xywh"`, kornia's `transform_bbox` first turns widths and heights into corners, by assigning to
the tensor that it was given. The result is right and nothing is raised, but the caller's box (1, 2, 3, 4) has
become (1, 2, 4, 6). Each further call on it returns a larger box.

Fix: upgrade to kornia 0.9.0, which converts a copy. Before that release, pass `boxes.clone()`. The bug is
measured in kornia 0.5.6 to 0.8.3; the case cannot run on the releases before.

Upstream: in kornia 0.8.3, the writes are at `kornia/geometry/bbox.py`, lines 511 and 512. Clone `boxes`
before them.

kornia 0.8.3 and 0.9.0 need Python 3.11. On an older Python, the full level runs kornia 0.6.4, which has the
same writes, and its fix passes a clone.
"""

# /// script
# requires-python = ">=3.11,<3.13"
# dependencies = ["torch==2.7.1", "numpy", "kornia==0.8.3"]
#
# [tool.gradcase]
# format = 1
# title = "kornia's transform_bbox silently turns the caller's xywh boxes into corners"
# report = "https://github.com/kornia/kornia/issues/4011"
# upstream_fix = "https://github.com/kornia/kornia/pull/4129"
# library = "kornia"
# kind = "defect"
# affects = "kornia.geometry.bbox.transform_bbox"
# source_has = ["transform_bbox|transform_boxes"]
# mechanism = "aliasing"
#
# [tool.gradcase.full]
# pypi = ["kornia==0.8.3; python_version >= '3.11'", "kornia==0.6.4; python_version < '3.11'"]
# fix_pypi = ["kornia==0.9.0; python_version >= '3.11'", "kornia==0.6.4; python_version < '3.11'"]
# needs = ["torch.jit.script", "torch.linalg.solve"]
# silent = "values"
# write = { file = "kornia/geometry/bbox.py", line = 511, source = "boxes[..., 2] = boxes[..., 0] + boxes[..., 2]  # x + w" }
# expect = [
#   { torch = "<1.8", repro = "n/a", fix = "n/a", reason = "kornia imports torch.linalg.solve, which came in torch 1.8" },
#   { torch = ">=2.16", repro = "n/a", fix = "n/a", reason = "kornia 0.8.3 uses torch.jit.script, which is gone" },
#   { repro = "bug" },
# ]
#
# [tool.gradcase.minimal]
# silent = "values"
# write = { source = "boxes[:, 2:] = boxes" }
# expect = [{ repro = "bug" }]
# ///

import importlib.util
import inspect

import torch
from torch import nn

BOX, SHIFT, SHIFTED_BOX = [1.0, 2.0, 3.0, 4.0], [10.0, 20.0], [11.0, 22.0, 3.0, 4.0]


class ShiftBoxes(nn.Module):
    def __init__(self, fixed):
        super().__init__()
        self.fixed = fixed

    def forward(self, boxes, shift):
        if self.fixed:
            boxes = torch.cat([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]], dim=1)
        else:
            boxes[:, 2:] = boxes[:, :2] + boxes[:, 2:]
        near, far = boxes[:, :2] + shift, boxes[:, 2:] + shift
        return torch.cat([near, far - near], dim=1)


def shifting(device, move):
    boxes = torch.tensor([BOX]).to(device)
    shift = torch.tensor(SHIFT).to(device)
    return {"step": lambda: {"result": move(boxes, shift), "argument": boxes}}


def with_kornia(device, fixed):
    import kornia
    from kornia.geometry.bbox import transform_bbox

    copies_by_itself = [int(part) for part in kornia.__version__.split(".")[:2]] >= [0, 9]

    restores = "restore_coordinates" in inspect.signature(transform_bbox).parameters  # from 0.6.2
    options = {"restore_coordinates": True} if restores else {}

    def move(boxes, shift):
        matrix = torch.eye(3).to(device)
        matrix[:2, 2] = shift
        if fixed:
            boxes = boxes if copies_by_itself else boxes.clone()
        return transform_bbox(matrix[None], boxes, mode="xywh", **options)

    return shifting(device, move)


def repro(device):
    return with_kornia(device, fixed=False)


def fix(device):
    return with_kornia(device, fixed=True)


def reference(device):
    result, argument = (torch.tensor([box]).to(device) for box in (SHIFTED_BOX, BOX))
    return {"step": lambda: {"result": result, "argument": argument}}


def minimal_repro(device):
    return shifting(device, ShiftBoxes(fixed=False))


def minimal_fix(device):
    return shifting(device, ShiftBoxes(fixed=True))


minimal_reference = reference


if __name__ == "__main__":
    build = repro
    if not importlib.util.find_spec("kornia"):
        print("The full level needs kornia 0.8.3. This is the minimal level.")
        build = minimal_repro
    torch.manual_seed(0)
    try:
        found = build("cpu")["step"]()["argument"][0].tolist()
    except (ImportError, AttributeError) as error:
        print(f"torch {torch.__version__}: cannot run here: {error}")
    else:
        torch.manual_seed(0)
        right = reference("cpu")["step"]()["argument"][0].tolist()
        if found == right:
            print(f"torch {torch.__version__}: this release does not have the bug ({found} against {right})")
        else:
            print(
                f"torch {torch.__version__}: reproduced: the caller's box is {found}, and should be {right}"
            )
