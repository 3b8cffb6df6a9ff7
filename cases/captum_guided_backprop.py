"""Guided backpropagation drops the negative part of the gradient at each ReLU. From torch 1.9, Captum 0.5.0
does that in a full backward hook, which hands the ReLU a view of its input that must not be written. So it
refuses every model with a `ReLU(inplace=True)`, as its documentation says. The forward pass raises:

    RuntimeError: Output 0 of BackwardHookFunctionBackward is a view and is being modified inplace. This view was created inside a custom Function (or because an input was returned as-is) and the autograd logic to handle view+inplace would override the custom backward associated with the custom Function, leading to incorrect gradients. This behavior is forbidden. You can fix this by cloning the output of the custom Function.

Fix: upgrade to Captum 0.6.0, which hooks the input tensor and gives the module a clone of it. Or clear the
`inplace` flag of each ReLU. The bug is measured in captum 0.5.0.

Upstream: in Captum 0.5.0, line 672 of captum/_utils/common.py registers the hook. Register a forward pre-hook
there that calls `register_hook` on the input and returns a clone.
"""

# /// script
# requires-python = ">=3.10,<3.13"
# dependencies = ["torch==2.5.1", "captum==0.5.0", "numpy"]
#
# [tool.gradcase]
# format = 1
# title = "Captum 0.5's GuidedBackprop puts a full backward hook on a ReLU that writes to its input"
# report = "https://github.com/meta-pytorch/captum/issues/914"
# upstream_fix = "https://github.com/meta-pytorch/captum/pull/979"
# library = "captum"
# kind = "defect"
# affects = "captum.attr.GuidedBackprop"
# mechanism = "hook"
#
# [tool.gradcase.full]
# pypi = ["captum==0.5.0"]
# fix_pypi = ["captum==0.6.0"]
# error = { type = "RuntimeError", match = "BackwardHookFunction.* is a view and is being modified inplace", phase = "forward" }
# write = { file = "captum/_utils/common.py", line = 456, source = "output = forward_func(" }
# expect = [{ torch = ">=1.9", repro = "bug" }]
#
# [tool.gradcase.minimal]
# needs = ["torch.nn.Module.register_full_backward_hook"]
# error = { type = "RuntimeError", match = "BackwardHookFunction.* is a view and is being modified inplace", phase = "forward" }
# write = { source = "model(point)" }
# expect = [
#   { torch = "<1.8", repro = "n/a", fix = "n/a", reason = "full backward hooks came in torch 1.8" },
#   { torch = "<1.9", repro = "wrong", reason = "torch 1.8.0 allows the write, and the attribution is then wrong" },
#   { repro = "bug" },
# ]
# ///

import importlib.util

import torch
from torch import nn


def model_and_input(device):
    model = nn.Sequential(nn.Linear(3, 16), nn.ReLU(inplace=True), nn.Linear(16, 1)).to(device)
    return model, torch.randn(2, 3).to(device)


def repro(device):
    from captum.attr import GuidedBackprop

    model, x = model_and_input(device)
    return {"step": lambda: GuidedBackprop(model).attribute(x.clone().requires_grad_(), target=0)}


def reference(device):
    model, x = model_and_input(device)
    return {"step": lambda: (model[0](x).gt(0) * model[2].weight.relu()) @ model[0].weight}


def hook_input(module, inputs):
    inputs[0].register_hook(torch.relu)
    return inputs[0].clone()


def build_minimal(device, fixed):
    model, x = model_and_input(device)
    if fixed:
        model[1].register_forward_pre_hook(hook_input)
    else:
        model[1].register_full_backward_hook(lambda module, inputs, outputs: (inputs[0].relu(),))

    def step():
        point = x.clone().requires_grad_()
        return torch.autograd.grad(model(point).sum(), point)[0]

    return {"step": step}


def minimal_repro(device):
    return build_minimal(device, fixed=False)


def minimal_fix(device):
    return build_minimal(device, fixed=True)


minimal_reference = reference


if __name__ == "__main__":
    build = repro
    if not importlib.util.find_spec("captum"):
        print("The full level needs Captum 0.5.0. This is the minimal level.")
        build = minimal_repro
    torch.manual_seed(0)
    try:
        build("cpu")["step"]()
        print(f"torch {torch.__version__}: this release does not have the bug")
    except (ImportError, AttributeError) as error:
        print(f"torch {torch.__version__}: cannot run here: {error}")
    except RuntimeError as error:
        if "is a view and is being modified inplace" not in str(error):
            raise
        print(f"torch {torch.__version__}: reproduced: {error}")
