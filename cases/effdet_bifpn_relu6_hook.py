"""A full backward hook makes its module return a view, which autograd must not see changed. The layer after
a BiFPN node's `combine` is an in-place activation, a ReLU6 in EfficientDet's lite configs, and it writes to
that view. The forward pass raises:

    RuntimeError: Output 0 of BackwardHookFunctionBackward is a view and is being modified inplace. This view was created inside a custom Function (or because an input was returned as-is) and the autograd logic to handle view+inplace would override the custom backward associated with the custom Function, leading to incorrect gradients. This behavior is forbidden. You can fix this by cloning the output of the custom Function.

Fix: after building the model, set `inplace = False` on every module that has the flag. The hook then fires,
and receives the gradient of the module's output.

Upstream: in effdet 0.4.1, line 381 of effdet/efficientdet.py builds the activation with `inplace=True`, and
line 324 hands it the output of `combine`. Pass `inplace=False` on line 381.

The full level is effdet's own model, from the report's config with a smaller backbone and a smaller BiFPN.
"""

# /// script
# requires-python = ">=3.8,<3.10"
# dependencies = [
#   "torch==1.10.2",
#   "torchvision==0.11.3",
#   "effdet==0.4.1",
#   "timm==0.9.2",
#   "numpy<2",
#   "setuptools<70",
# ]
#
# [tool.uv]
# override-dependencies = ["torch==1.10.2"]  # effdet asks for 1.12.1 or later, and runs on this one too
#
# [tool.gradcase]
# format = 1
# title = "A backward hook in EfficientDet's BiFPN meets an in-place ReLU6 (effdet)"
# report = "https://github.com/rwightman/efficientdet-pytorch/issues/298"
# library = "effdet"
# kind = "misuse"
# affects = "effdet.EfficientDet"
# mechanism = "hook"
#
# [tool.gradcase.full]
# pypi = ["effdet==0.4.1", "timm==0.9.2"]
# source = ["antlr4-python3-runtime"]
# needs = ["torch.nn.Module.register_full_backward_hook", "torch.jit.script"]
# error = { type = "RuntimeError", match = "BackwardHookFunction.* is a view and is being modified inplace", phase = "forward" }
# write = { file = "effdet/efficientdet.py", line = 324, source = "return self.after_combine(self.combine(x))" }
# expect = [
#   { torch = "<1.8", repro = "n/a", fix = "n/a", reason = "full backward hooks came in torch 1.8" },
#   { torch = "<1.9", repro = "wrong", fix = "wrong", reason = "torch 1.8.0 never calls a full hook on a module that takes a list" },
#   { torch = ">=2.16", repro = "n/a", fix = "n/a", reason = "effdet imports torch.jit.script, which is gone" },
#   { repro = "bug" },
# ]
#
# [tool.gradcase.minimal]
# needs = ["torch.nn.Module.register_full_backward_hook"]
# error = { type = "RuntimeError", match = "BackwardHookFunction.* is a view and is being modified inplace", phase = "forward" }
# write = { source = "x = functional.relu6(x, inplace=True)" }
# expect = [
#   { torch = "<1.8", repro = "n/a", fix = "n/a", reason = "full backward hooks came in torch 1.8" },
#   { torch = "<1.9", repro = "error", reason = "torch 1.8.0 allows the write, and then complains of the order of its own hooks" },
#   { repro = "bug" },
# ]
# ///

import torch
from torch import nn
from torch.nn import functional


def train_with_hook(model, hooked, x):
    seen = {}

    def keep_gradient(module, input_gradients, output_gradients):
        seen["gradient"] = output_gradients[0]

    def keep_output(module, inputs, output):
        if output.requires_grad:
            output.retain_grad()
        seen["output"] = output

    hooked.register_full_backward_hook(keep_gradient)
    hooked.register_forward_hook(keep_output)

    def step():
        classes, boxes = model(x)
        loss = sum(level.square().mean() for level in [*classes, *boxes])
        loss.backward()
        return loss

    def check():
        assert "gradient" in seen, "the hook never fired"
        assert torch.allclose(seen["gradient"], seen["output"].grad), "the hook received a wrong gradient"

    return {"step": step, "check": check}


def build(device, fixed):
    from effdet import EfficientDet, get_efficientdet_config

    config = get_efficientdet_config("tf_efficientdet_lite0")
    config.update({"image_size": (128, 128), "num_classes": 2, "backbone_name": "lcnet_035"})
    config.update({"fpn_channels": 8, "fpn_cell_repeats": 1, "box_class_repeats": 1})
    # Train mode: in eval mode the untrained net's gradients are too small to tell a fix from a detach.
    model = EfficientDet(config, pretrained_backbone=False).to(device).train()
    if fixed:
        for module in model.modules():
            if hasattr(module, "inplace"):
                module.inplace = False
    images = torch.randn(3, 3, 128, 128).to(device)
    return train_with_hook(model, model.fpn.cell[0].fnode[-1].combine, images)


def repro(device):
    return build(device, fixed=False)


def fix(device):
    return build(device, fixed=True)


class Node(nn.Module):
    def __init__(self, fixed):
        super().__init__()
        self.fixed = fixed
        self.combine = nn.Linear(4, 6)

    def forward(self, x):
        x = self.combine(x)
        if self.fixed:
            x = functional.relu6(x)
        else:
            x = functional.relu6(x, inplace=True)  # writes to the view that the hook returned
        return [x[:, :2]], [x[:, 2:]]  # classes and boxes, on one level


def build_minimal(device, fixed):
    model = Node(fixed).to(device)
    return train_with_hook(model, model.combine, torch.randn(4, 4).to(device).requires_grad_())


def minimal_repro(device):
    return build_minimal(device, fixed=False)


def minimal_fix(device):
    return build_minimal(device, fixed=True)


if __name__ == "__main__":
    if torch.__version__.startswith(("1.7.", "1.8.")):
        print(f"torch {torch.__version__}: cannot run here: full backward hooks work from torch 1.9")
        raise SystemExit
    torch.manual_seed(0)
    try:
        case = repro("cpu")
    except (ImportError, AttributeError):  # effdet uses torch.jit.script, which torch 2.16 removed
        print("The full level needs effdet 0.4.1, timm 0.9.2 and torch<2.16, so the minimal level runs.")
        case = minimal_repro("cpu")
    try:
        case["step"]()
        print(f"torch {torch.__version__}: this release does not have the bug")
    except RuntimeError as error:
        if "is a view and is being modified inplace" not in str(error):
            raise
        print(f"torch {torch.__version__}: reproduced: {error}")
