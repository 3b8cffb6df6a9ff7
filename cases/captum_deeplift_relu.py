"""DeepLift replaces a ReLU's derivative by its slope between a baseline and the input, for which it needs the
ReLU's input and output. Captum 0.1.0 takes both from a forward hook. That hook runs after the module, so with
`inplace=True` the two are one tensor, and the input is gone. Captum notices only that the graph is not as it
expects, and the backward pass raises:

    RuntimeError: Module ReLU(inplace=True) was detected as not supporting correctly module backward hook.

The minimal level has no such guard. It raises nothing, and takes the slope to be 1 wherever the output moves.

Fix: upgrade to Captum 0.2.0. In hooks of your own, clone the input in a forward pre-hook. A clone in the
forward hook comes too late. The bug is measured in captum 0.1.0, and 0.5.0.

Upstream: in Captum 0.1.0, the forward hooks are on lines 232 and 257 of captum/attr/_core/deep_lift.py, and
line 272 keeps the input. Keep a clone from a forward pre-hook instead, as 0.2.0 does.
"""

# /// script
# requires-python = ">=3.10,<3.13"
# dependencies = ["torch==2.5.1", "captum==0.1.0", "numpy"]
#
# [tool.gradcase]
# format = 1
# title = "Captum's DeepLift reads an in-place ReLU's input in a forward hook, when it has become the output"
# report = "https://github.com/meta-pytorch/captum/pull/201"
# upstream_fix = "https://github.com/meta-pytorch/captum/pull/201"
# library = "captum"
# kind = "defect"
# affects = "captum.attr.DeepLift"
# mechanism = "hook"
#
# [tool.gradcase.full]
# pypi = ["captum==0.1.0"]
# fix_pypi = ["captum==0.2.0"]
# error = { type = "RuntimeError", match = 'Module ReLU\(inplace=True\) was detected as not supporting', phase = "backward" }
# write = { file = "captum/attr/_utils/common.py", line = 204, source = "output = forward_func(" }
# expect = [{ repro = "bug" }]
#
# [tool.gradcase.minimal]
# silent = "values"
# write = { source = "model(torch.cat(" }
# expect = [{ repro = "bug" }]
# ///

import importlib.util

import torch
from torch import nn


def model_and_input(device):
    """Between the zero baseline and the input, the first hidden unit turns on and the second stays on."""
    model = nn.Sequential(nn.Linear(2, 2), nn.ReLU(inplace=True), nn.Linear(2, 1))
    with torch.no_grad():
        model[0].weight.copy_(torch.tensor([[1.0, 1.0], [2.0, 1.0]]))
        model[0].bias.copy_(torch.tensor([-3.0, 1.0]))
        model[2].weight.fill_(1)
    return model.to(device), torch.tensor([[1.0, 3.0]]).to(device)


def repro(device):
    from captum.attr import DeepLift

    model, x = model_and_input(device)
    return {"step": lambda: DeepLift(model).attribute(x.clone().requires_grad_(), target=0)}


def attribution(model, x, slopes):
    return x * ((model[2].weight * slopes) @ model[0].weight)


def reference(device):
    model, x = model_and_input(device)
    slopes = torch.tensor([0.25, 1.0]).to(device)  # the units' inputs go from -3 to 1, and from 1 to 6
    return {"step": lambda: attribution(model, x, slopes)}


def build_minimal(device, fixed):
    model, x = model_and_input(device)
    seen = []
    if fixed:
        model[1].register_forward_pre_hook(lambda module, inputs: seen.append(inputs[0].clone()))
    else:
        model[1].register_forward_hook(lambda module, inputs, output: seen.append(inputs[0].clone()))

    def step():
        model(torch.cat([x, torch.zeros_like(x)]))
        at_input, at_baseline = seen.pop()
        return attribution(model, x, (at_input.relu() - at_baseline.relu()) / (at_input - at_baseline))

    return {"step": step}


def minimal_repro(device):
    return build_minimal(device, fixed=False)


def minimal_fix(device):
    return build_minimal(device, fixed=True)


minimal_reference = reference


if __name__ == "__main__":
    build = repro
    if not importlib.util.find_spec("captum"):
        print("The full level needs Captum 0.1.0. This is the minimal level.")
        build = minimal_repro
    try:
        found = build("cpu")["step"]().tolist()
    except RuntimeError as error:
        if "was detected as not supporting" not in str(error):
            raise
        print(f"torch {torch.__version__}: reproduced: {' '.join(str(error).split())}")
    else:
        right = reference("cpu")["step"]().tolist()
        if found == right:
            print(f"torch {torch.__version__}: this release does not have the bug")
        else:
            print(f"torch {torch.__version__}: reproduced: the attributions are {found}, not {right}")
