"""Opacus computes each sample's gradient in a backward hook on every layer that has parameters. From 1.5.4
those are full backward hooks, so no layer's output may be written. torchvision's ResNet block writes to two
of them, with `ReLU(inplace=True)` and with `out += identity`. `ModuleValidator.fix` replaces BatchNorm by
GroupNorm and leaves both writes, so the forward pass raises:

    RuntimeError: Output 0 of BackwardHookFunctionBackward is a view and is being modified inplace. This view was created inside a custom Function (or because an input was returned as-is) and the autograd logic to handle view+inplace would override the custom backward associated with the custom Function, leading to incorrect gradients. This behavior is forbidden. You can fix this by cloning the output of the custom Function.

Fix: give the block a forward that writes nothing in place. Clearing the ReLU's `inplace` flag is not enough,
since it leaves the `+=`. Opacus 1.5.3 uses the deprecated hooks, and 1.6.0 still uses the full ones. The bug
is measured in opacus 1.5.4 to 1.6.0.

Upstream: in Opacus 1.5.4, line 210 of opacus/grad_sample/grad_sample_module.py registers the hook. In
torchvision 0.20, line 94 of torchvision/models/resnet.py applies the ReLU, and line 102 adds the shortcut. No
patch to Opacus is proven: it would have to give up full backward hooks, which is a redesign.
"""

# /// script
# requires-python = ">=3.10,<3.13"
# dependencies = ["torch==2.5.1", "torchvision==0.20.1", "opacus==1.5.4", "numpy"]
#
# [tool.gradcase]
# format = 1
# title = "Opacus 1.5.4 moves to full backward hooks, which forbid the in-place writes of a ResNet block"
# report = "https://github.com/meta-pytorch/opacus/issues/828"
# library = "opacus"
# kind = "defect"
# affects = "opacus.GradSampleModule"
# source_has = ["GradSampleModule|add_hooks"]
# mechanism = "hook"
#
# [tool.gradcase.full]
# pypi = ["opacus==1.5.4"]
# needs = ["torch.nn.RMSNorm"]
# error = { type = "RuntimeError", match = "BackwardHookFunction.* is a view and is being modified inplace", phase = "forward" }
# write = { file = "torchvision/models/resnet.py", line = 94, source = "out = self.relu(out)" }
# expect = [
#   { torch = "<2.4", repro = "n/a", fix = "n/a", reason = "Opacus 1.5.4 uses nn.RMSNorm, which came in torch 2.4" },
#   { repro = "bug" },
# ]
#
# [tool.gradcase.minimal]
# needs = ["torch.nn.Module.register_full_backward_hook"]
# error = { type = "RuntimeError", match = "BackwardHookFunction.* is a view and is being modified inplace", phase = "forward" }
# write = { source = "out += x" }
# expect = [
#   { torch = "<1.8", repro = "n/a", fix = "n/a", reason = "full backward hooks came in torch 1.8" },
#   { torch = "<1.9", repro = "error", reason = "torch 1.8.0 allows the write, and then complains of the order of its own hooks" },
#   { repro = "bug" },
# ]
# ///

import importlib.util

import torch
from torch import nn


def build(device, fixed):
    from opacus import GradSampleModule
    from opacus.validators import ModuleValidator
    from torchvision.models.resnet import BasicBlock

    if fixed:

        class Block(BasicBlock):
            def forward(self, x):
                hidden = self.bn1(self.conv1(x)).relu()
                return (self.bn2(self.conv2(hidden)) + x).relu()

        block = Block(2, 2)
    else:
        block = BasicBlock(2, 2)
    block.bn1, block.bn2 = ModuleValidator.fix(block.bn1), ModuleValidator.fix(block.bn2)
    model = GradSampleModule(block.to(device))
    images = torch.randn(3, 2, 4, 4).to(device)

    def step():
        model.zero_grad(set_to_none=True)
        loss = model(images).square().mean()
        loss.backward()
        return [loss, *(parameter.grad_sample for parameter in model.parameters())]

    return {"step": step}


def repro(device):
    return build(device, fixed=False)


def fix(device):
    return build(device, fixed=True)


def build_minimal(device, fixed):
    layer = nn.Linear(4, 4).to(device)
    x = torch.randn(3, 4).to(device).requires_grad_()
    received = []
    layer.register_full_backward_hook(lambda module, inputs, outputs: received.append(outputs[0]))

    def step():
        out = layer(x)
        if fixed:
            out = out + x
        else:
            out += x
        out.square().mean().backward()
        return torch.einsum("no,ni->noi", received.pop(), x)  # each sample's gradient of the weight

    return {"step": step}


def minimal_repro(device):
    return build_minimal(device, fixed=False)


def minimal_fix(device):
    return build_minimal(device, fixed=True)


if __name__ == "__main__":
    level = repro
    if not importlib.util.find_spec("opacus"):
        print("The full level needs Opacus 1.5.4 and torchvision. This is the minimal level.")
        level = minimal_repro
    torch.manual_seed(0)
    try:
        level("cpu")["step"]()
        print(f"torch {torch.__version__}: this release does not have the bug")
    except (ImportError, AttributeError) as error:
        print(f"torch {torch.__version__}: cannot run here: {error}")
    except RuntimeError as error:
        if "is a view and is being modified inplace" not in str(error):
            raise
        print(f"torch {torch.__version__}: reproduced: {error}")
