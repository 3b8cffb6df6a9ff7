"""A view of a parameter that is taken under `no_grad` still requires grad, but has no history. Once the
parameter is written to, autograd cannot say what that view's `grad_fn` is, and raises when asked for it.
Printing asks. So this loop, which is wholly under `no_grad`, works until it logs the rows that it updates,
and the message wrongly blames a write with grad mode enabled:

    RuntimeError: A view was created in no_grad mode and its base or another view of its base has been modified inplace with grad mode enabled. Given that this use case is ambiguous and error-prone, it is forbidden. You can clarify your code by moving both the view and the inplace either both inside the no_grad block (if you don't want the inplace to be tracked) or both outside (if you want the inplace to be tracked).

Fix: take the views from `weight.detach()`, which shares the memory but does not require grad. From torch
2.2, printing no longer raises, but reading such a view's `grad_fn` still does.

Upstream: in torch 1.10.2, `_str_intern` reads `grad_fn` on line 397 of torch/_tensor_str.py. Catch the
error there, as torch 2.2 does, which prints `grad_fn=<Invalid>`.
"""

# /// script
# requires-python = ">=3.8,<3.11"
# dependencies = ["torch==1.13.1", "numpy<2"]
#
# [tool.gradcase]
# format = 1
# title = "Printing a view of a parameter under torch.no_grad fails once the parameter has been updated"
# report = "https://github.com/pytorch/pytorch/issues/99968"
# library = "torch"
# kind = "defect"
# affects = "torch.Tensor.__repr__"
# mechanism = "no-grad-view"
#
# [tool.gradcase.full]
# error = { type = "RuntimeError", match = "A view was created in no_grad mode and its base or another view of its base has been modified inplace", phase = "forward" }
# write = { source = "row *= 0.5" }
# expect = [{ torch = "<2.2", repro = "bug" }]
# ///

import torch
from torch import nn


def build(device, fixed):
    weight = nn.Linear(3, 2).to(device).weight

    def step():
        with torch.no_grad():
            if fixed:
                rows = weight.detach().unbind()
            else:
                rows = weight.unbind()  # views that require grad and have no history
            for row in rows:
                print(row)
                row *= 0.5
        return weight

    return {"step": step}


def repro(device):
    return build(device, fixed=False)


def fix(device):
    return build(device, fixed=True)


def reference(device):
    weight = nn.Linear(3, 2).to(device).weight

    def step():
        with torch.no_grad():
            return weight.copy_(weight / 2)

    return {"step": step}


if __name__ == "__main__":
    torch.manual_seed(0)
    try:
        repro("cpu")["step"]()
        print(f"torch {torch.__version__}: this release does not have the bug")
    except RuntimeError as error:
        if "A view was created in no_grad mode" not in str(error):
            raise
        print(f"torch {torch.__version__}: reproduced: {error}")
