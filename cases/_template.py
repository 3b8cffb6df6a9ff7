# /// script
# dependencies = ["torch"]     # for running this file alone
#
# [tool.gradcase]
# format = 1
# title = "An addition in place overwrites the result that sigmoid saved"
# # report = "https://..."        # the public report; leave it out if there is none
# # upstream_fix = "https://..."
# library = "torch"
# mechanism = "saved-output"      # docs/mechanisms.md lists them
# code = "real"                   # or "reduction", if the reported code cannot be installed
#
# [tool.gradcase.full]
# # pypi = ["somelib==1.0"]       # then run `gradcase lock NAME`, and add a plain-torch level:
# # fix_pypi = ["somelib==1.1"]   # [tool.gradcase.minimal], minimal_repro and minimal_fix
# # `match` is a regular expression, and `phase` is setup, forward or backward.
# # A bug that raises nothing has `silent = "values"`, "gradients" or "check" in place of `error`.
# error = { type = "RuntimeError", match = "output 0 of Sigmoid", phase = "backward" }
# # The first rule that fits wins, and what no rule declares is `ok`. For a range: torch = ">=1.10,<2.1"
# expect = [{ repro = "bug" }]
# ///
"""Sigmoid keeps its result for the backward pass, and `+=` then overwrites that result.

Fix: add out of place, with `y = y + x`.
"""

import torch


def build(device, add):
    # The harness seeds torch, and builds the case again in float64 to prove the fix: name no dtype.
    x = torch.randn(4).to(device).requires_grad_()

    def step():
        loss = add(x.sigmoid(), x).square().sum()
        loss.backward()
        return loss

    # The gradient of each leaf is checked. An optional "check" function runs after the step.
    return {"leaves": [x], "step": step}


def repro(device):
    def add(y, x):
        y += x
        return y

    return build(device, add)


def fix(device):
    def add(y, x):
        y = y + x
        return y

    return build(device, add)


if __name__ == "__main__":
    for variant in (repro, fix):
        torch.manual_seed(0)
        try:
            print(variant.__name__, "gives", variant("cpu")["step"]())
        except RuntimeError as error:
            print(variant.__name__, "fails:", error)
