"""Under `vmap`, a function's arguments carry a hidden batch dimension. A tensor that the function makes with
`torch.zeros` has none, so it has no room for a whole batch of values, and a write cannot enlarge it. The
function works on one sample. Under `vmap`, its first assignment raises:

    RuntimeError: vmap: inplace arithmetic(self, *extra_args) is not possible because there exists a Tensor `other` in extra_args that has more elements than `self`. This happened due to `other` being vmapped over but `self` not being vmapped over in a vmap. Please try to use out-of-place operators instead of inplace arithmetic. If said operator is being called inside the PyTorch framework, please file a bug report instead.

Fix: make the tensor from a batched argument, with `new_zeros` or `zeros_like`, or build it with `torch.stack`.

Upstream: torch refuses the write on purpose, so the change belongs in your function. Ways to allow it are
weighed in https://github.com/pytorch/functorch/issues/1025
"""

# /// script
# requires-python = ">=3.10,<3.13"
# dependencies = ["torch==2.10.0", "numpy"]
#
# [tool.gradcase]
# format = 1
# title = "Under torch.vmap, a function cannot fill a tensor that it made with torch.zeros"
# report = "https://github.com/pytorch/pytorch/issues/103329"
# library = "torch"
# kind = "misuse"
# affects = "torch.vmap"
# mechanism = "func-transform"
#
# [tool.gradcase.full]
# error = { type = "RuntimeError", match = "vmap: inplace arithmetic\\(self, \\*extra_args\\) is not possible", phase = "forward" }
# write = { source = "matrix[0, 0], matrix[0, 1] =" }
# expect = [
#   { torch = "<1.13", repro = "n/a", fix = "n/a", reason = "torch has no function transforms before 1.13" },
#   { repro = "bug" },
# ]
# ///

import unittest

import torch


def vmap(function):
    try:
        from torch.func import vmap as transform
    except ImportError:
        try:
            from functorch import vmap as transform  # its name in torch 1.13
        except ImportError:
            raise unittest.SkipTest("this release has no function transforms") from None
    return transform(function)


def angles_and_point(device):
    return torch.randn(3).to(device).requires_grad_(), torch.randn(2).to(device)


def build(device, fixed):
    angles, point = angles_and_point(device)

    @vmap
    def rotation(angle):
        if fixed:
            matrix = angle.new_zeros(2, 2)
        else:
            matrix = torch.zeros(2, 2).to(device)  # has no batch dimension
        matrix[0, 0], matrix[0, 1] = angle.cos(), -angle.sin()
        matrix[1, 0], matrix[1, 1] = angle.sin(), angle.cos()
        return matrix

    def step():
        rotated = rotation(angles) @ point
        rotated.sum().backward()
        return rotated

    return {"step": step}


def repro(device):
    return build(device, fixed=False)


def fix(device):
    return build(device, fixed=True)


def reference(device):
    angles, point = angles_and_point(device)

    def step():
        (x, y), cos, sin = point, angles.cos(), angles.sin()
        rotated = torch.stack([x * cos - y * sin, x * sin + y * cos], dim=1)
        rotated.sum().backward()
        return rotated

    return {"step": step}


if __name__ == "__main__":
    torch.manual_seed(0)
    try:
        repro("cpu")["step"]()
        print(f"torch {torch.__version__}: this release does not have the bug")
    except unittest.SkipTest as reason:
        print(f"torch {torch.__version__}: cannot run here: {reason}")
    except RuntimeError as error:
        if "vmap: inplace arithmetic" not in str(error):
            raise
        print(f"torch {torch.__version__}: reproduced: {error}")
