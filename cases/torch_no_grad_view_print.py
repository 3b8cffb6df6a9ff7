# /// script
# dependencies = ["torch"]
#
# [tool.gradcase]
# format = 1
# title = "Printing a view of a parameter under no_grad fails once the parameter has been updated"
# report = "https://github.com/pytorch/pytorch/issues/99968"
# library = "torch"
# mechanism = "no-grad-view"
#
# [tool.gradcase.full]
# error = { type = "RuntimeError", match = "A view was created in no_grad mode and its base or another view of its base has been modified inplace", phase = "forward" }
# expect = [{ torch = "<2.2", repro = "bug" }]
# ///
"""A view of a parameter that is taken under `no_grad` still requires grad, but has no history. Once the
parameter is written to, autograd cannot say what that view's `grad_fn` is, and raises when asked for it.
Printing asks. So this loop, which is wholly under `no_grad`, works until it logs the rows that it updates,
and the message wrongly blames a write "with grad mode enabled".

Fix: take the views from `weight.detach()`, which shares the memory but does not require grad. From torch
2.2, printing no longer raises, but reading such a view's `grad_fn` still does.
"""

import torch
from torch import nn


def build(device, halve):
    weight = nn.Linear(3, 2).to(device).weight

    def step():
        with torch.no_grad():
            halve(weight)
        return weight

    return {"step": step}


def halve_rows(weight):
    for row in weight:
        print("halving", row)
        row *= 0.5


def repro(device):
    return build(device, halve_rows)


def fix(device):
    return build(device, lambda weight: halve_rows(weight.detach()))


def reference(device):
    return build(device, lambda weight: weight.copy_(weight / 2))


if __name__ == "__main__":
    for variant in (repro, fix):
        torch.manual_seed(0)
        try:
            print(variant.__name__, "gives", variant("cpu")["step"]())
        except RuntimeError as error:
            print(variant.__name__, "fails:", error)
