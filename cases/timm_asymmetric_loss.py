# /// script
# dependencies = ["torch", "torchvision", "timm==0.6.13"]
#
# [tool.gradcase]
# format = 1
# title = "The asymmetric loss smooths its labels in place, after a product has saved them"
# report = "https://github.com/huggingface/pytorch-image-models/pull/1500"
# upstream_fix = "https://github.com/huggingface/pytorch-image-models/pull/1500"
# library = "timm"
# mechanism = "saved-input"
#
# [tool.gradcase.full]
# pypi = ["timm==0.6.13"]
# fix_pypi = ["timm==0.9.0"]
# without = ["huggingface-hub", "pyyaml", "safetensors"]
# needs = ["torch.jit.script"]
# error = { type = "RuntimeError", match = 'FloatTensor \[\d+, \d+\]\] is at version 3; expected version 1', phase = "backward" }
# expect = [
#   { torch = ">=2.16", repro = "n/a", fix = "n/a", reason = "timm uses torch.jit.script, which is gone" },
#   { repro = "bug" },
# ]
#
# [tool.gradcase.minimal]
# error = { type = "RuntimeError", match = 'FloatTensor \[\d+, \d+\]\] is at version 3; expected version 1', phase = "backward" }
# expect = [{ repro = "bug" }]
# ///
"""`AsymmetricLossSingleLabel` multiplies the probabilities by one-hot labels, and then smooths those labels
with `mul_` and `add_`. The labels need no gradient, but the product saved them to compute the gradient of
its other factor. That is why the message names no operation. With `eps=0` there is no smoothing, and no
error.

Fix: upgrade to timm 0.9.0, which smooths out of place.
"""

import torch


def train(device, criterion):
    logits = torch.randn(3, 5).to(device).requires_grad_()
    labels = torch.tensor([0, 3, 4]).to(device)

    def step():
        loss = criterion(logits, labels)
        loss.backward()
        return loss

    return {"leaves": [logits], "step": step}


def repro(device):
    from timm.loss import AsymmetricLossSingleLabel

    return train(device, AsymmetricLossSingleLabel())


def focal_loss(device, smooth):
    def criterion(logits, labels):
        one_hot = torch.zeros_like(logits).scatter_(1, labels[:, None], 1)
        weights = 1 - logits.softmax(dim=1) * one_hot
        return -(smooth(one_hot) * weights * logits.log_softmax(dim=1)).sum()

    return train(device, criterion)


def minimal_repro(device):
    def smooth(one_hot):
        return one_hot.mul_(0.9).add_(0.02)

    return focal_loss(device, smooth)


def minimal_fix(device):
    def smooth(one_hot):
        return one_hot * 0.9 + 0.02

    return focal_loss(device, smooth)


if __name__ == "__main__":
    for variant in (repro, minimal_repro, minimal_fix):
        torch.manual_seed(0)
        try:
            print(variant.__name__, "gives", variant("cpu")["step"]())
        except RuntimeError as error:
            print(variant.__name__, "fails:", error)
