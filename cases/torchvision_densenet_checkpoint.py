"""A reentrant checkpoint is a custom Function, and autograd follows only those of its arguments that are
tensors. With `memory_efficient=True`, each DenseNet layer passed its earlier features as one list. The
checkpoint's result then needs no gradient, and the bottleneck is never run again. Its weights are not trained,
and the earlier layers lose the gradient that should come through it. Backward still succeeds, through the
concatenation at the end of the block. The only sign is a warning:

    UserWarning: None of the inputs have requires_grad=True. Gradients will be None

No tensor is overwritten here, unlike in the other bugs of checkpointing.

Fix: unpack the list, with `checkpoint(function, *features)`, as torchvision does in 0.7 and later.

Upstream: the call is in `_DenseLayer.call_checkpoint_bottleneck`, which the report places at line 53 of
torchvision/models/densenet.py. Unpack `input` there, and let the closure pass its arguments on as one
sequence. This advice is proven only on the reduction, and not on the project's own code.

The faulty torchvision belongs to torch releases older than 1.7, so the dense block is our own reduction.
"""

# /// script
# requires-python = ">=3.10,<3.13"
# dependencies = ["torch==2.5.1", "numpy"]
#
# [tool.gradcase]
# format = 1
# title = "torchvision's memory-efficient DenseNet hands checkpoint a list, so its bottlenecks get no gradient"
# report = "https://github.com/pytorch/vision/issues/2221"
# upstream_fix = "https://github.com/pytorch/vision/pull/2236"
# library = "torchvision"
# kind = "defect"
# affects = "torchvision.models.DenseNet"
# mechanism = "recomputation"
# code = "reduction"
#
# [tool.gradcase.full]
# silent = "gradients"
# write = { source = "hidden = checkpoint(self.bottleneck, features" }
# expect = [{ repro = "bug" }]
# ///

import inspect

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

# Before torch 1.11, every checkpoint is reentrant.
REENTRANT = {"use_reentrant": True} if "use_reentrant" in inspect.signature(checkpoint).parameters else {}


class DenseLayer(nn.Module):
    def __init__(self, channels, fixed):
        super().__init__()
        self.fixed = fixed
        self.reduce, self.grow = nn.Conv2d(channels, 4, 1), nn.Conv2d(4, 2, 3, padding=1)

    def bottleneck(self, features):
        return self.reduce(torch.cat(features, dim=1).relu())

    def forward(self, features):
        if self.fixed:
            hidden = checkpoint(lambda *tensors: self.bottleneck(tensors), *features, **REENTRANT)
        else:
            hidden = checkpoint(self.bottleneck, features, **REENTRANT)
        return self.grow(hidden.relu())


def train(device, run_layer, fixed):
    stem = nn.Conv2d(3, 2, 1).to(device)
    layers = nn.ModuleList(DenseLayer(channels, fixed) for channels in (2, 4)).to(device)
    images = torch.randn(2, 3, 4, 4).to(device)

    def step():
        features = [stem(images)]
        for layer in layers:
            features = [*features, run_layer(layer, features)]
        loss = torch.cat(features, dim=1).square().mean()
        loss.backward()
        return loss

    return {"step": step, "leaves": list(layers.parameters())}


def build(device, fixed):
    return train(device, lambda layer, features: layer(features), fixed)


def repro(device):
    return build(device, fixed=False)


def fix(device):
    return build(device, fixed=True)


def reference(device):
    return train(device, lambda layer, features: layer.grow(layer.bottleneck(features).relu()), fixed=True)


if __name__ == "__main__":
    torch.manual_seed(0)
    case = repro("cpu")
    case["step"]()
    missing = sum(parameter.grad is None for parameter in case["leaves"])
    if missing:
        print(f"torch {torch.__version__}: reproduced: {missing} parameters of the block have no gradient")
    else:
        print(f"torch {torch.__version__}: this release does not have the bug")
