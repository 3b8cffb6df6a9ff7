"""`GradCAM` puts a full backward hook on its target layer, which then returns a view that autograd must not
see changed. DenseNet's `forward` passes the output of `features` to `F.relu(..., inplace=True)`. That ReLU
is a function call, so clearing the `inplace` flags of the modules cannot reach it. The forward pass raises:

    RuntimeError: Output 0 of BackwardHookFunctionBackward is a view and is being modified inplace. This view was created inside a custom Function (or because an input was returned as-is) and the autograd logic to handle view+inplace would override the custom backward associated with the custom Function, leading to incorrect gradients. This behavior is forbidden. You can fix this by cloning the output of the custom Function.

Fix: upgrade to torchcam 0.3.0, which hooks the output tensor from a forward hook. A tensor's hook receives
the gradient from before any later write. The activations that torchcam keeps are not copied, though, so its
map is made from their rectified values. The bug is measured in torchcam 0.2.0.

Upstream: in torchcam 0.2.0, lines 34 to 36 of torchcam/cams/gradcam.py register the backward hook. Register
a forward hook there that calls `register_hook` on the output. The write is on line 217 of
torchvision/models/densenet.py in torchvision 0.11, and may stay.
"""

# /// script
# requires-python = ">=3.8,<3.10"
# dependencies = ["torch==1.10.2", "torchvision==0.11.3", "torchcam==0.2.0", "numpy<2", "setuptools<70"]
#
# [tool.gradcase]
# format = 1
# title = "TorchCAM's Grad-CAM backward hook meets the in-place ReLU inside DenseNet's forward"
# report = "https://github.com/frgfm/torch-cam/issues/72"
# upstream_fix = "https://github.com/frgfm/torch-cam/pull/80"
# library = "torchcam"
# kind = "defect"
# affects = "torchcam.methods.GradCAM"
# mechanism = "hook"
#
# [tool.gradcase.full]
# pypi = ["torchcam==0.2.0"]
# fix_pypi = ["torchcam==0.3.0"]
# without = ["pillow"]  # torchvision has brought it
# error = { type = "RuntimeError", match = "BackwardHookFunction.* is a view and is being modified inplace", phase = "forward" }
# write = { file = "torchvision/models/densenet.py", line = 217, source = "out = F.relu(features, inplace=True)" }
# expect = [
#   { torch = ">=1.9", repro = "bug" },
#   { torch = ">=1.8", repro = "error", reason = "torch 1.8.0 allows the write and loses the hook, so torchcam finds no gradient" },
# ]
#
# [tool.gradcase.minimal]
# needs = ["torch.nn.Module.register_full_backward_hook"]
# error = { type = "RuntimeError", match = "BackwardHookFunction.* is a view and is being modified inplace", phase = "forward" }
# write = { source = "return functional.relu(self.features(x), inplace=True).square().sum()" }
# expect = [
#   { torch = "<1.8", repro = "n/a", fix = "n/a", reason = "full backward hooks came in torch 1.8" },
#   { torch = "<1.9", repro = "error", reason = "torch 1.8.0 allows the write, and then complains of the order of its own hooks" },
#   { repro = "bug" },
# ]
# ///

import importlib.util

import torch
from torch import nn
from torch.nn import functional


def densenet(device):
    from torchvision.models import DenseNet

    model = DenseNet(growth_rate=4, block_config=(1, 1), num_init_features=8, num_classes=2)
    return model.to(device).eval(), torch.randn(1, 3, 32, 32).to(device)


def repro(device):
    moved = importlib.util.find_spec("torchcam.methods")
    methods = importlib.import_module("torchcam.methods" if moved else "torchcam.cams")
    model, image = densenet(device)
    extractor = methods.GradCAM(model, "features")

    def class_map(label):
        maps = extractor(label, model(image), normalized=False)  # from 0.3, a list with one for each layer
        return (maps[0] if isinstance(maps, list) else maps).squeeze()

    return {"step": lambda: [class_map(label) for label in (0, 1)]}


def reference(device):
    model, image = densenet(device)

    def class_map(label):
        features = model.features(image)
        score = model.classifier(features.relu().mean(dim=(2, 3)))[0, label]
        features.retain_grad()
        model.zero_grad()
        score.backward()
        weights = features.grad.mean(dim=(2, 3), keepdim=True)
        return (weights * features.relu()).sum(dim=(0, 1)).relu()

    return {"step": lambda: [class_map(label) for label in (0, 1)]}


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.features = nn.Linear(4, 8)

    def forward(self, x):
        return functional.relu(self.features(x), inplace=True).square().sum()


def build_minimal(device, fixed):
    model = Classifier().to(device)
    x = torch.randn(2, 4).to(device).requires_grad_()
    received = []
    if fixed:

        def hook_output(module, inputs, output):
            output.register_hook(received.append)

        model.features.register_forward_hook(hook_output)
    else:
        model.features.register_full_backward_hook(
            lambda module, inputs, outputs: received.append(outputs[0])
        )

    def step():
        model(x).backward()
        return received.pop()

    return {"step": step}


def minimal_repro(device):
    return build_minimal(device, fixed=False)


def minimal_fix(device):
    return build_minimal(device, fixed=True)


def minimal_reference(device):
    model = Classifier().to(device)
    x = torch.randn(2, 4).to(device).requires_grad_()

    def step():
        active = model.features(x).relu()
        active.square().sum().backward()
        return 2 * active

    return {"step": step}


if __name__ == "__main__":
    torch.manual_seed(0)
    try:
        case = repro("cpu")
    except ImportError:
        print("The full level needs torchcam 0.2.0 and torchvision, so the minimal level runs.")
        case = minimal_repro("cpu") if hasattr(nn.Module, "register_full_backward_hook") else None
    if case is None or torch.__version__.startswith("1.8."):
        print(f"torch {torch.__version__}: cannot run here: full backward hooks work from torch 1.9")
        raise SystemExit
    try:
        case["step"]()
        print(f"torch {torch.__version__}: this release does not have the bug")
    except RuntimeError as error:
        if "is a view and is being modified inplace" not in str(error):
            raise
        print(f"torch {torch.__version__}: reproduced: {error}")
