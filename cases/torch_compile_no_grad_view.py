"""An optimizer such as Shampoo views each parameter as blocks under `no_grad`, and updates those in place. Such a
view still requires grad, but has no history, and after the write autograd raises when asked for its `grad_fn`.
Eager mode never asks. The compiler asks it of each result, so a function that returns the view cannot be
compiled, and the message wrongly blames a write with grad mode enabled. The compiler's error quotes:

    RuntimeError: A view was created in no_grad mode and its base or another view of its base has been modified inplace with grad mode enabled. Given that this use case is ambiguous and error-prone, it is forbidden. You can clarify your code by moving both the view and the inplace either both inside the no_grad block (if you don't want the inplace to be tracked) or both outside (if you want the inplace to be tracked).

Fix: take the view from `weight.detach()`, which shares the memory but does not require grad.

Upstream: in torch 2.16.0, line 485 of torch/_functorch/_aot_autograd/collect_metadata_analysis.py reads the
`grad_fn` of each result. It has to allow for a view that has none to give.
"""

# /// script
# requires-python = ">=3.10,<3.13"
# dependencies = ["torch==2.10.0", "numpy"]
#
# [tool.gradcase]
# format = 1
# title = "torch.compile fails on an update under no_grad that writes to a view of a parameter and returns the view"
# report = "https://github.com/pytorch/pytorch/issues/113793"
# library = "torch"
# kind = "defect"
# affects = "torch.compile"
# mechanism = "no-grad-view"
# timeout = 300
# patch = [{ file = "torch/_functorch/_aot_autograd/collect_metadata_analysis.py", old = "                    grad_fn = o.grad_fn\n", new = "                    with contextlib.suppress(RuntimeError):\n                        grad_fn = o.grad_fn\n" }]
#
# [tool.gradcase.full]
# needs = ["torch.compile"]
# error = { type = "RuntimeError", match = "A view was created in no_grad mode and its base or another view of its base has been modified inplace", phase = "forward" }
# write = { source = "blocks.mul_(0.9)" }
# expect = [
#   { torch = "<2.0", repro = "n/a", fix = "n/a", reason = "torch.compile came with torch 2.0" },
#   { torch = ">=2.1", repro = "bug" },
# ]
# ///

import torch
from torch import nn


def build(device, fixed):
    weight = nn.Parameter(torch.randn(4).to(device))

    @torch.compile(backend="aot_eager")
    @torch.no_grad()
    def decay(weight):
        if fixed:
            blocks = weight.detach().view(2, 2)
        else:
            blocks = weight.view(2, 2)  # a view that requires grad and has no history
        blocks.mul_(0.9)
        return blocks

    def step():
        return decay(weight), weight

    return {"step": step}


def repro(device):
    return build(device, fixed=False)


def fix(device):
    return build(device, fixed=True)


def reference(device):
    weight = nn.Parameter(torch.randn(4).to(device))

    def step():
        with torch.no_grad():
            decayed = 0.9 * weight
            return decayed.view(2, 2), weight.copy_(decayed)

    return {"step": step}


if __name__ == "__main__":
    if not hasattr(torch, "compile"):
        print(f"torch {torch.__version__}: cannot run here: torch.compile came with torch 2.0")
        raise SystemExit
    torch.manual_seed(0)
    try:
        repro("cpu")["step"]()
        print(f"torch {torch.__version__}: this release does not have the bug")
    except RuntimeError as error:
        if "A view was created in no_grad mode" not in str(error):
            raise
        print(f"torch {torch.__version__}: reproduced: {error}")
