"""A forward hook is handed the layer's output itself, not a copy. Captum 0.1.0 keeps that tensor and lets
the model run on, so a `ReLU(inplace=True)` after the layer overwrites it. Nothing is raised:
`LayerActivation` reports the ReLU's output as the layer's, with a zero for each negative entry.

Fix: upgrade to Captum 0.2.0. In a hook of your own, keep `output.clone()`; `output.detach()` shares the
memory, and is overwritten just the same. The bug is measured in captum 0.1.0.

Upstream: in Captum 0.1.0, the forward hook on line 165 of captum/attr/_utils/gradient.py stores the output
itself. Store a clone there, as 0.2.0 does.
"""

# /// script
# requires-python = ">=3.10,<3.13"
# dependencies = ["torch==2.5.1", "captum==0.1.0", "numpy"]
#
# [tool.gradcase]
# format = 1
# title = "Captum's LayerActivation returns a layer's output after an in-place ReLU has overwritten it"
# report = "https://github.com/meta-pytorch/captum/issues/156"
# library = "captum"
# kind = "defect"
# affects = "captum.attr.LayerActivation"
# mechanism = "hook"
#
# [tool.gradcase.full]
# pypi = ["captum==0.1.0"]
# fix_pypi = ["captum==0.2.0"]
# silent = "values"
# write = { file = "captum/attr/_utils/common.py", line = 204, source = "output = forward_func(" }
# expect = [{ repro = "bug" }]
#
# [tool.gradcase.minimal]
# silent = "values"
# write = { source = "model(x)" }
# expect = [{ repro = "bug" }]
# ///

import torch
from torch import nn


def model_and_input(device):
    model = nn.Sequential(nn.Linear(3, 6), nn.ReLU(inplace=True), nn.Linear(6, 1)).to(device)
    return model, torch.randn(2, 3).to(device)


def repro(device):
    from captum.attr import LayerActivation

    model, x = model_and_input(device)
    return {"step": lambda: LayerActivation(model, model[0]).attribute(x)}


def reference(device):
    model, x = model_and_input(device)
    return {"step": lambda: model[0](x)}


def build_minimal(device, fixed):
    model, x = model_and_input(device)

    def step():
        kept = []

        def keep(layer, inputs, output):
            if fixed:
                kept.append(output.clone())
            else:
                kept.append(output)

        with model[0].register_forward_hook(keep):
            model(x)
        return kept[0]

    return {"step": step}


def minimal_repro(device):
    return build_minimal(device, fixed=False)


def minimal_fix(device):
    return build_minimal(device, fixed=True)


minimal_reference = reference


if __name__ == "__main__":
    try:
        torch.manual_seed(0)
        found = repro("cpu")["step"]()
    except ImportError:
        print("The full level needs captum 0.1.0, so the minimal level runs.")
        torch.manual_seed(0)
        found = minimal_repro("cpu")["step"]()
    torch.manual_seed(0)
    right = reference("cpu")["step"]()
    if torch.allclose(found, right):
        print(f"torch {torch.__version__}: this release does not have the bug")
    else:
        print(
            f"torch {torch.__version__}: reproduced: the lowest activation is {found.min():.4f}, not {right.min():.4f}"
        )
