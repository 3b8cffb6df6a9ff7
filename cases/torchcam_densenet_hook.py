# /// script
# dependencies = ["torch", "torchvision", "torchcam==0.2.0"]
#
# [tool.gradcase]
# format = 1
# title = "Grad-CAM's backward hook meets the in-place ReLU inside DenseNet's forward"
# report = "https://github.com/frgfm/torch-cam/issues/72"
# upstream_fix = "https://github.com/frgfm/torch-cam/pull/80"
# library = "torchcam"
# mechanism = "hook"
#
# [tool.gradcase.full]
# pypi = ["torchcam==0.2.0"]
# fix_pypi = ["torchcam==0.3.0"]
# without = ["pillow"]  # torchvision has brought it
# error = { type = "RuntimeError", match = "BackwardHookFunction.* is a view and is being modified inplace", phase = "forward" }
# expect = [
#   { torch = ">=1.9", repro = "bug" },
#   { torch = ">=1.8", repro = "error", reason = "torch 1.8.0 allows the write and loses the hook, so torchcam finds no gradient" },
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
"""`GradCAM` puts a full backward hook on its target layer, which then returns a view that autograd must not
see changed. DenseNet's `forward` passes the output of `features` to `F.relu(..., inplace=True)`. That ReLU
is a function call, so clearing the `inplace` flags of the modules cannot reach it.

Fix: upgrade to torchcam 0.3.0, which hooks the output tensor from a forward hook. A tensor's hook receives
the gradient from before any later write. The activations that torchcam keeps are not copied, though, so
its map is made from their rectified values.
"""

import torch
from torch import nn
from torch.nn import functional


def densenet(device):
    from torchvision.models import DenseNet

    model = DenseNet(growth_rate=4, block_config=(1, 1), num_init_features=8, num_classes=2)
    return model.to(device).eval(), torch.randn(1, 3, 32, 32).to(device)


def repro(device):
    from torchcam.cams import GradCAM

    model, image = densenet(device)
    extractor = GradCAM(model, "features")
    return {"step": lambda: [extractor(label, model(image), normalized=False) for label in (0, 1)]}


def reference(device):
    model, image = densenet(device)

    def class_map(label):
        features = model.features(image)
        score = model.classifier(features.relu().mean(dim=(2, 3)))[0, label]
        weights = torch.autograd.grad(score, features)[0].mean(dim=(2, 3), keepdim=True)
        return (weights * features.relu()).sum(dim=(0, 1)).relu()

    return {"step": lambda: [class_map(label) for label in (0, 1)]}


def gradient_at_features(device, watch):
    features = nn.Linear(4, 8).to(device)
    x = torch.randn(2, 4).to(device).requires_grad_()
    received = []
    watch(features, received.append)

    def step():
        functional.relu(features(x), inplace=True).square().sum().backward()
        return received

    return {"step": step}


def minimal_repro(device):
    def watch(layer, keep):
        layer.register_full_backward_hook(lambda module, inputs, outputs: keep(outputs[0]))

    return gradient_at_features(device, watch)


def minimal_fix(device):
    def watch(layer, keep):
        def hook_output(module, inputs, output):
            output.register_hook(keep)

        layer.register_forward_hook(hook_output)

    return gradient_at_features(device, watch)


def minimal_reference(device):
    features = nn.Linear(4, 8).to(device)
    x = torch.randn(2, 4).to(device)
    return {"step": lambda: 2 * features(x).relu()}


if __name__ == "__main__":
    for variant in (repro, minimal_repro, minimal_fix):
        torch.manual_seed(0)
        try:
            print(variant.__name__, "gives", variant("cpu")["step"]())
        except RuntimeError as error:
            print(variant.__name__, "fails:", error)
