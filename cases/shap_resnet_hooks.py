# /// script
# dependencies = ["torch", "torchvision", "shap==0.43.0; python_version < '3.12'", "shap==0.45.0; python_version >= '3.12'"]
#
# [tool.gradcase]
# format = 1
# title = "DeepExplainer hooks every layer of a ResNet, whose blocks work in place"
# report = "https://github.com/shap/shap/issues/3466"
# library = "shap"
# mechanism = "hook"
#
# [tool.gradcase.full]
# pypi = ["shap==0.43.0; python_version < '3.12'", "shap==0.45.0; python_version >= '3.12'"]  # the first with a wheel there
# needs = ["torch.nn.Module.register_full_backward_hook"]
# error = { type = "RuntimeError", match = "BackwardHookFunction.* is a view and is being modified inplace", phase = "forward" }
# expect = [
#   { torch = "<1.8", repro = "n/a", fix = "n/a", reason = "full backward hooks came in torch 1.8" },
#   { torch = "<1.9", repro = "error", reason = "torch 1.8.0 allows the write, and then complains of the order of its own hooks" },
#   { repro = "bug" },
# ]
#
# [tool.gradcase.minimal]
# needs = ["torch.nn.Module.register_full_backward_hook"]
# error = { type = "RuntimeError", match = "BackwardHookFunction.* is a view and is being modified inplace", phase = "forward" }
# expect = [
#   { torch = "<1.8", repro = "n/a", fix = "n/a", reason = "full backward hooks came in torch 1.8" },
#   { torch = "<1.9", repro = "error", reason = "torch 1.8.0 allows the write, and then complains of the order of its own hooks" },
#   { repro = "bug" },
# ]
# ///
"""From shap 0.43, `DeepExplainer` puts a full backward hook on every layer, so each returns a view that
autograd must not see changed. torchvision's residual blocks write to two such views: with an in-place ReLU,
and with `out += identity`. Setting `inplace=False` only moves the error to the addition.

Fix: run the same layers through a `forward` that works out of place. Give each ReLU its own module, too,
because shap remembers one input for each. The attributions then add up to the change in the output.
"""

import torch
from torch import nn


class OutOfPlaceBlock(nn.Module):
    def __init__(self, block):
        super().__init__()
        self.branch = nn.Sequential(block.conv1, block.bn1, nn.ReLU(), block.conv2, block.bn2)
        self.relu = nn.ReLU()

    def forward(self, x):
        return self.relu(self.branch(x) + x)


def classifier(device, prepare=lambda block: block):
    from torchvision.models.resnet import BasicBlock

    model = nn.Sequential(prepare(BasicBlock(2, 2)), nn.Conv2d(2, 1, 4), nn.Flatten())
    return model.to(device).eval(), torch.randn(3, 2, 4, 4).to(device), torch.randn(2, 2, 4, 4).to(device)


def explain(model, background, images):
    from shap import DeepExplainer

    def step():
        attributions = DeepExplainer(model, background).shap_values(images)
        return images.new_tensor(attributions).flatten(1).sum(dim=1)

    return {"step": step}


def repro(device):
    return explain(*classifier(device))


def fix(device):
    return explain(*classifier(device, OutOfPlaceBlock))


def reference(device):
    model, background, images = classifier(device)
    return {"step": lambda: model(images).flatten() - model(background).mean()}


def hooked_residual(device, add):
    layer = nn.Linear(4, 4).to(device)
    x = torch.randn(2, 4).to(device).requires_grad_()
    received = []

    def step():
        if torch.is_grad_enabled():  # up to torch 1.9, a full hook cannot be set up under no_grad
            layer.register_full_backward_hook(lambda module, inputs, outputs: received.append(outputs))
        loss = add(layer(x), x).relu().square().sum()
        loss.backward()
        return loss

    def check():
        assert received, "the hook never fired"

    return {"leaves": [x], "step": step, "check": check}


def minimal_repro(device):
    def add(out, identity):
        out += identity
        return out

    return hooked_residual(device, add)


def minimal_fix(device):
    def add(out, identity):
        out = out + identity
        return out

    return hooked_residual(device, add)


if __name__ == "__main__":
    for variant in (repro, fix):
        torch.manual_seed(0)
        try:
            print(variant.__name__, "gives", variant("cpu")["step"]())
        except RuntimeError as error:
            print(variant.__name__, "fails:", error)
