"""From shap 0.43, `DeepExplainer` puts a full backward hook on every layer, so each returns a view that
autograd must not see changed. torchvision's residual blocks write to two such views: with an in-place ReLU,
and with `out += identity`. Setting `inplace=False` only moves the error to the addition. Forward raises:

    RuntimeError: Output 0 of BackwardHookFunctionBackward is a view and is being modified inplace. This view was created inside a custom Function (or because an input was returned as-is) and the autograd logic to handle view+inplace would override the custom backward associated with the custom Function, leading to incorrect gradients. This behavior is forbidden. You can fix this by cloning the output of the custom Function.

Fix: run the same layers through a `forward` that works out of place. Give each ReLU its own module, too,
because shap remembers one input for each. The attributions then add up to the change in the output. The bug
is measured in shap 0.43.0 to 0.54.1; the case cannot run on the releases before.

Upstream: shap 0.43.0 adds the hooks at `shap/explainers/_deep/deep_pytorch.py`, line 83. In torchvision 0.11,
`BasicBlock` writes at `torchvision/models/resnet.py`, lines 72, 80 and 81. In your copy of the block, use two
out-of-place ReLUs, and change `out += identity` to `out = out + identity`.
https://github.com/pytorch/vision/issues/6699 meets the same lines with a full backward hook of its own. No
patch to shap is proven: it would have to give up full backward hooks, which is a redesign.

These releases of shap import their plots whenever matplotlib is installed, and the plots fail on NumPy 2.
Nothing is plotted here, so matplotlib is hidden while shap is imported.
"""

# /// script
# requires-python = ">=3.9,<3.12"
# dependencies = ["torch==2.1.2", "torchvision==0.16.2", "numpy<2", "shap==0.43.0"]
#
# [tool.gradcase]
# format = 1
# title = "shap's DeepExplainer hooks every layer of a ResNet, whose blocks work in place"
# report = "https://github.com/shap/shap/issues/3466"
# library = "shap"
# kind = "defect"
# affects = "shap.DeepExplainer"
# source_has = ["PyTorchDeep|PyTorchDeepExplainer"]
# mechanism = "hook"
# share_imports = false
#
# [tool.gradcase.full]
# pypi = ["shap==0.43.0; python_version < '3.12'", "shap==0.45.0; python_version >= '3.12'"]  # the first with a wheel there
# needs = ["torch.nn.Module.register_full_backward_hook"]
# error = { type = "RuntimeError", match = "BackwardHookFunction.* is a view and is being modified inplace", phase = "forward" }
# write = { file = "torchvision/models/resnet.py", line = 94, source = "out = self.relu(out)" }
# expect = [
#   { torch = "<1.8", repro = "n/a", fix = "n/a", reason = "full backward hooks came in torch 1.8" },
#   { torch = "<1.9", repro = "error", reason = "torch 1.8.0 allows the write, and then complains of the order of its own hooks" },
#   { repro = "bug" },
# ]
#
# [tool.gradcase.minimal]
# needs = ["torch.nn.Module.register_full_backward_hook"]
# error = { type = "RuntimeError", match = "BackwardHookFunction.* is a view and is being modified inplace", phase = "forward" }
# write = { source = "out += identity" }
# expect = [
#   { torch = "<1.8", repro = "n/a", fix = "n/a", reason = "full backward hooks came in torch 1.8" },
#   { torch = "<1.9", repro = "error", reason = "torch 1.8.0 allows the write, and then complains of the order of its own hooks" },
#   { repro = "bug" },
# ]
# ///

import copy
import importlib.util
import sys

import torch
from torch import nn


class Residual(nn.Module):
    def __init__(self, fixed):
        super().__init__()
        self.fixed = fixed
        self.layer = nn.Linear(4, 4)

    def forward(self, identity):
        out = self.layer(identity)
        if self.fixed:
            out = out + identity
        else:
            out += identity
        return out.relu()


class OutOfPlaceBlock(nn.Module):
    def __init__(self, block):
        super().__init__()
        self.branch = nn.Sequential(block.conv1, block.bn1, nn.ReLU(), block.conv2, block.bn2)
        self.relu = nn.ReLU()

    def forward(self, x):
        return self.relu(self.branch(x) + x)


def classifier(device, fixed):
    from torchvision.models.resnet import BasicBlock

    if fixed:
        block = OutOfPlaceBlock(BasicBlock(2, 2))
    else:
        block = BasicBlock(2, 2)
    model = nn.Sequential(block, nn.Conv2d(2, 1, 4), nn.Flatten())
    return model.to(device).eval(), torch.randn(3, 2, 4, 4).to(device), torch.randn(2, 2, 4, 4).to(device)


def import_shap_without_plots():
    matplotlib = sys.modules.get("matplotlib")
    sys.modules["matplotlib"] = None
    try:
        return importlib.import_module("shap")
    finally:
        del sys.modules["matplotlib"]
        if matplotlib:
            sys.modules["matplotlib"] = matplotlib


def explain(device, fixed):
    model, background, images = classifier(device, fixed)
    shap = import_shap_without_plots()

    def step():
        # shap leaves its own parameters on the layers that it explains, so it gets a copy.
        attributions = shap.DeepExplainer(copy.deepcopy(model), background).shap_values(images)
        return images.new_tensor(attributions).flatten(1).sum(dim=1)

    return {"step": step}


def repro(device):
    return explain(device, fixed=False)


def fix(device):
    return explain(device, fixed=True)


def reference(device):
    model, background, images = classifier(device, fixed=False)
    return {"step": lambda: model(images).flatten() - model(background).mean()}


def hooked_residual(device, fixed):
    model = Residual(fixed).to(device)
    x = torch.randn(2, 4).to(device).requires_grad_()
    received = []

    def step():
        if torch.is_grad_enabled():  # up to torch 1.9, a full hook cannot be set up under no_grad
            model.layer.register_full_backward_hook(lambda module, inputs, outputs: received.append(1))
        loss = model(x).square().sum()
        loss.backward()
        return loss

    def check():
        assert received, "the hook never fired"

    return {"step": step, "check": check}


def minimal_repro(device):
    return hooked_residual(device, fixed=False)


def minimal_fix(device):
    return hooked_residual(device, fixed=True)


if __name__ == "__main__":
    build = repro
    if not all(map(importlib.util.find_spec, ["shap", "torchvision"])):
        print("The full level needs shap 0.43.0 and torchvision. This is the minimal level.")
        build = minimal_repro
    torch.manual_seed(0)
    try:
        if hasattr(nn.Module, "register_full_backward_hook"):
            build("cpu")["step"]()
            print(f"torch {torch.__version__}: this release does not have the bug")
        else:
            print(f"torch {torch.__version__}: cannot run here: full backward hooks came in torch 1.8")
    except RuntimeError as error:
        if "is a view and is being modified inplace" in str(error):
            print(f"torch {torch.__version__}: reproduced: {error}")
        elif torch.__version__.startswith("1.8."):
            print(f"torch {torch.__version__}: cannot run here: its full hooks fail in another way: {error}")
        else:
            raise
