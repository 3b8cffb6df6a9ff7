# /// script
# requires-python = ">=3.11"
# dependencies = ["torch", "kornia==0.8.3"]
#
# [tool.gradcase]
# format = 1
# title = "transform_bbox silently turns the caller's xywh boxes into corners"
# report = "https://github.com/kornia/kornia/issues/4011"
# upstream_fix = "https://github.com/kornia/kornia/pull/4129"
# library = "kornia"
# mechanism = "aliasing"
#
# [tool.gradcase.full]
# pypi = ["kornia==0.8.3"]
# fix_pypi = ["kornia==0.9.0"]
# needs = ["torch.jit.script"]
# silent = "values"
# expect = [
#   { torch = ">=2.16", repro = "n/a", fix = "n/a", reason = "kornia 0.8.3 uses torch.jit.script, which is gone" },
#   { repro = "bug" },
# ]
#
# [tool.gradcase.minimal]
# silent = "values"
# expect = [{ repro = "bug" }]
# ///
"""With `mode="xywh"`, `transform_bbox` first turns widths and heights into corners, by assigning to the
tensor that it was given. The result is right and nothing is raised, but the caller's box (1, 2, 3, 4) has
become (1, 2, 4, 6). Each further call on it returns a larger box.

Fix: upgrade to kornia 0.9.0, which converts a copy. Before that release, pass `boxes.clone()`.
"""

import torch

BOX, SHIFT, SHIFTED_BOX = [1.0, 2.0, 3.0, 4.0], [10.0, 20.0], [11.0, 22.0, 3.0, 4.0]


def shift_once(device, move):
    boxes = torch.tensor([BOX]).to(device)
    shift = torch.tensor(SHIFT).to(device)
    return {"step": lambda: {"result": move(boxes, shift), "argument": boxes}}


def repro(device):
    from kornia.geometry.bbox import transform_bbox

    def move(boxes, shift):
        matrix = torch.eye(3).to(device)
        matrix[:2, 2] = shift
        return transform_bbox(matrix[None], boxes, mode="xywh", restore_coordinates=True)

    return shift_once(device, move)


def reference(device):
    return {"step": lambda: [torch.tensor([box]).to(device) for box in (SHIFTED_BOX, BOX)]}


def move_corners(boxes, shift):
    boxes[:, 2:] = boxes[:, :2] + boxes[:, 2:]
    near, far = boxes[:, :2] + shift, boxes[:, 2:] + shift
    return torch.cat([near, far - near], dim=1)


def minimal_repro(device):
    return shift_once(device, move_corners)


def minimal_fix(device):
    return shift_once(device, lambda boxes, shift: move_corners(boxes.clone(), shift))


minimal_reference = reference


if __name__ == "__main__":
    for variant in (repro, minimal_repro, minimal_fix):
        torch.manual_seed(0)
        try:
            print(variant.__name__, "gives", variant("cpu")["step"]())
        except RuntimeError as error:
            print(variant.__name__, "fails:", error)
