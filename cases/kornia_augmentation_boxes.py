"""An augmentation applies to a random part of the batch. In kornia 0.6.2, `AugmentationSequential` transforms
the boxes of that part, and assigns them back into the tensor that it was given. The image is returned as a
new tensor. The first result is right and nothing is raised, but a dataset that keeps its tensors now has
flipped boxes on an unflipped image, so its labels are wrong from the second epoch on. Keypoints are
overwritten in the same way.

Fix: upgrade to kornia 0.6.3, which transforms a copy, or pass `boxes.clone()`. The bug is measured in kornia
0.5.4 to 0.5.7, and 0.6.2.

Upstream: in kornia 0.6.2, the write is on line 103 of kornia/augmentation/container/utils.py. Clone `input`
before it.
"""

# /// script
# requires-python = ">=3.8,<3.10"
# dependencies = ["torch==1.10.2", "numpy<1.24", "setuptools<80", "kornia==0.6.2"]
#
# [tool.gradcase]
# format = 1
# title = "kornia's AugmentationSequential flips the caller's boxes, and leaves the caller's image as it was"
# report = "https://github.com/kornia/kornia/issues/1538"
# library = "kornia"
# kind = "defect"
# affects = "kornia.augmentation.AugmentationSequential"
# mechanism = "aliasing"
#
# [tool.gradcase.full]
# pypi = ["kornia==0.6.2"]
# fix_pypi = ["kornia==0.6.3"]
# needs = ["torch.jit.script", "torch.linalg.solve"]
# silent = "values"
# write = { file = "kornia/augmentation/container/utils.py", line = 103, source = "input[to_apply] = cls.apply_func(mat, input[to_apply])" }
# expect = [
#   { torch = "<1.8", repro = "n/a", fix = "n/a", reason = "kornia imports torch.linalg.solve, which came in torch 1.8" },
#   { torch = ">=2.16", repro = "n/a", fix = "n/a", reason = "kornia uses torch.jit.script, which is gone" },
#   { repro = "bug" },
# ]
#
# [tool.gradcase.minimal]
# silent = "values"
# write = { source = "boxes[chosen] = flipped" }
# expect = [{ repro = "bug" }]
# ///

import importlib.util

import torch

WIDTH = 8
CORNERS = [[1.0, 2.0], [3.0, 2.0], [3.0, 5.0], [1.0, 5.0]]


def two_epochs(device, flip):
    image = torch.zeros(1, 1, WIDTH, WIDTH).to(device)

    def step():
        boxes = torch.tensor([CORNERS]).to(device)
        return torch.stack([flip(image, boxes).reshape(4, 2).mean(dim=0) for _ in range(2)])  # the centres

    return {"step": step}


def repro(device):
    from kornia.augmentation import AugmentationSequential, RandomHorizontalFlip

    augment = AugmentationSequential(RandomHorizontalFlip(p=1.0), data_keys=["input", "bbox"])
    return two_epochs(device, lambda image, boxes: augment(image, boxes)[1])


def reference(device):
    return {"step": lambda: torch.tensor([[WIDTH - 1 - 2.0, 3.5]] * 2).to(device)}


def build_minimal(device, fixed):
    chosen = torch.tensor([True]).to(device)

    def flip(image, boxes):
        x, y = boxes[chosen].unbind(dim=2)
        flipped = torch.stack([image.shape[-1] - 1 - x, y], dim=2)
        if fixed:
            boxes = boxes.index_put([chosen], flipped)
        else:
            boxes[chosen] = flipped
        return boxes

    return two_epochs(device, flip)


def minimal_repro(device):
    return build_minimal(device, fixed=False)


def minimal_fix(device):
    return build_minimal(device, fixed=True)


minimal_reference = reference


if __name__ == "__main__":
    build = repro
    if not importlib.util.find_spec("kornia"):
        print("The full level needs kornia 0.6.2. This is the minimal level.")
        build = minimal_repro
    try:
        found = build("cpu")["step"]()
    except (ImportError, AttributeError) as error:
        print(f"torch {torch.__version__}: cannot run here: {error}")
    else:
        right = reference("cpu")["step"]()
        if torch.allclose(found, right):
            print(f"torch {torch.__version__}: this release does not have the bug")
        else:
            print(
                f"torch {torch.__version__}: reproduced: the box's centres are {found.tolist()}, not {right.tolist()}"
            )
