"""`ToTensor` wraps a NumPy array without copying it, moves the channels to the front, and calls `contiguous`.
That makes a copy of an ordinary colour image, and so does the scaling of 8-bit pixels. An image with one channel
of floats needs neither, so the tensor is the dataset's own memory. An in-place `Normalize` then normalises the
dataset again in each epoch. Nothing is raised: a pixel of 0.75 is read as 1, then as 2, then as 6.

Fix: leave `Normalize` out of place, or copy the array before `ToTensor`. At the time of the report, and of
https://github.com/pytorch/vision/issues/517, `Normalize` always worked in place. From torchvision 0.2.2,
it does so only with `inplace=True`, which the case passes. `ToTensor` still shares the memory.

Upstream: in torchvision 0.20.1, line 154 of torchvision/transforms/functional.py wraps the array, and line 928
of torchvision/transforms/_functional_tensor.py writes to it. The change belongs in your list of transforms.
"""

# /// script
# requires-python = ">=3.10,<3.13"
# dependencies = ["torch==2.5.1", "torchvision==0.20.1", "numpy"]
#
# [tool.gradcase]
# format = 1
# title = "torchvision's ToTensor shares a grey image's memory, so an in-place Normalize rewrites the dataset"
# report = "https://github.com/pytorch/vision/issues/680"
# upstream_fix = "https://github.com/pytorch/vision/pull/699"
# library = "torchvision"
# kind = "misuse"
# affects = "torchvision.transforms.ToTensor"
# mechanism = "aliasing"
#
# [tool.gradcase.full]
# needs = ["torchvision"]
# silent = "values"
# write = { file = "torchvision/transforms/_functional_tensor.py", line = 928, source = "return tensor.sub_(mean).div_(std)" }
# expect = [{ repro = "bug" }]
#
# [tool.gradcase.minimal]
# silent = "values"
# write = { source = "tensor.sub_(MEAN)" }
# expect = [{ repro = "bug" }]
# ///

import importlib.util

import torch

PIXELS, MEAN, STD = [[0.75, 0.25], [0.0, 1.0]], 0.5, 0.25


def read_three_epochs(device, transform):
    image = torch.tensor(PIXELS).numpy()
    return {"step": lambda: torch.stack([transform(image).clone().to(device) for _ in range(3)])}


def with_torchvision(device, fixed):
    from torchvision import transforms

    if fixed:
        normalize = transforms.Normalize([MEAN], [STD])
    else:
        normalize = transforms.Normalize([MEAN], [STD], inplace=True)
    return read_three_epochs(device, transforms.Compose([transforms.ToTensor(), normalize]))


def repro(device):
    return with_torchvision(device, fixed=False)


def fix(device):
    return with_torchvision(device, fixed=True)


def reference(device):
    sample = [[[(pixel - MEAN) / STD for pixel in row] for row in PIXELS]]
    return {"step": lambda: torch.tensor([sample] * 3).to(device)}


def with_torch_alone(device, fixed):
    def transform(image):
        tensor = torch.from_numpy(image)[None].contiguous()
        if fixed:
            return tensor.sub(MEAN).div(STD)
        else:
            return tensor.sub_(MEAN).div_(STD)

    return read_three_epochs(device, transform)


def minimal_repro(device):
    return with_torch_alone(device, fixed=False)


def minimal_fix(device):
    return with_torch_alone(device, fixed=True)


minimal_reference = reference


if __name__ == "__main__":
    build = repro
    if not importlib.util.find_spec("torchvision"):
        print("The full level needs torchvision. This is the minimal level.")
        build = minimal_repro
    found, right = (side("cpu")["step"]()[:, 0, 0, 0] for side in (build, reference))
    if torch.allclose(found, right):
        print(f"torch {torch.__version__}: this release does not have the bug")
    else:
        print(
            f"torch {torch.__version__}: reproduced: one pixel is read as {found.tolist()}, not {right.tolist()}"
        )
