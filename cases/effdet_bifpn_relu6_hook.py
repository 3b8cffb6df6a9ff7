# /// script
# dependencies = ["torch", "effdet==0.4.1", "timm==0.9.2"]
#
# [tool.gradcase]
# format = 1
# title = "A backward hook in EfficientDet's BiFPN meets an in-place ReLU6"
# report = "https://github.com/rwightman/efficientdet-pytorch/issues/298"
# library = "effdet"
# mechanism = "hook"
#
# [tool.gradcase.full]
# pypi = ["effdet==0.4.1", "timm==0.9.2"]
# source = ["antlr4-python3-runtime"]
# needs = ["torch.nn.Module.register_full_backward_hook", "torch.jit.script"]
# error = { type = "RuntimeError", match = "BackwardHookFunction.* is a view and is being modified inplace", phase = "forward" }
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
# expect = [
#   { torch = "<1.8", repro = "n/a", fix = "n/a", reason = "full backward hooks came in torch 1.8" },
#   { torch = "<1.9", repro = "error", reason = "torch 1.8.0 allows the write, and then complains of the order of its own hooks" },
#   { repro = "bug" },
# ]
# ///
"""A full backward hook makes its module return a view, which autograd must not see changed. In the
lite configs, the BiFPN node's next layer is an in-place ReLU6, which writes to that view.

Fix: after building the model, set `inplace = False` on every module that has the flag. The hook then
fires, and receives the gradient of the module's output.
"""

import torch
from torch import nn


def hooked(module, leaf, loss_of):
    received, outputs = [], []

    def keep_output(_, inputs, output):
        output.retain_grad()
        outputs.append(output)

    def step():
        if torch.is_grad_enabled():  # up to torch 1.9, a full hook cannot be set up under no_grad
            module.register_full_backward_hook(lambda _, inputs, gradients: received.append(gradients[0]))
            module.register_forward_hook(keep_output)
        loss = loss_of()
        loss.backward()
        return loss

    def check():
        assert received, "the hook never fired"
        assert torch.allclose(received[0], outputs[0].grad), "the hook received a wrong gradient"

    return {"leaves": [leaf], "step": step, "check": check}


def clear_inplace_flags(model):
    for module in model.modules():
        if hasattr(module, "inplace"):
            module.inplace = False
    return model


def detector(device, prepare):
    from effdet import EfficientDet, get_efficientdet_config

    config = get_efficientdet_config("tf_efficientdet_lite0")
    config.update({"image_size": (128, 128), "num_classes": 2})
    # Train mode: in eval mode the untrained net's gradients are too small to tell a fix from a detach.
    model = prepare(EfficientDet(config, pretrained_backbone=False).to(device).train())
    model.backbone.requires_grad_(False)
    images = torch.randn(4, 3, 128, 128).to(device)
    *_, feeding, node = model.fpn.cell[0].fnode
    weight = feeding.after_combine.conv.conv_pw.weight
    return hooked(node.combine, weight, lambda: model(images)[1][-1].square().mean())


def repro(device):
    return detector(device, lambda model: model)


def fix(device):
    return detector(device, clear_inplace_flags)


def stack(device, prepare):
    model = prepare(nn.Sequential(nn.Linear(4, 8), nn.ReLU6(inplace=True)).to(device))
    x = torch.randn(4, 4).to(device).requires_grad_()
    return hooked(model[0], x, lambda: model(x).square().sum())


def minimal_repro(device):
    return stack(device, lambda model: model)


def minimal_fix(device):
    return stack(device, clear_inplace_flags)


if __name__ == "__main__":
    for variant in (repro, fix):
        torch.manual_seed(0)
        try:
            print(variant.__name__, "gives", variant("cpu")["step"]())
        except RuntimeError as error:
            print(variant.__name__, "fails:", error)
