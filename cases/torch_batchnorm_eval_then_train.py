"""In eval mode, BatchNorm normalises by its running statistics, and saves them for the backward pass. A forward in
training mode updates those buffers in place, but does not advance their versions, so autograd's check misses
the write. If it comes between an eval-mode forward and that forward's backward pass, nothing is raised, and the
gradient is computed from the new statistics. The loss is right.

Fix: give the layer copies of its statistics before the forward in training mode, or finish the eval-mode
forward's backward pass first.

Upstream: in torch 2.16.0, line 210 of torch/nn/modules/batchnorm.py hands the buffers themselves to
`batch_norm`. Hand it copies in eval mode while autograd is on, as the patch does. That does not help a caller
of `functional.batch_norm`, for whom the operator would have to advance the buffers' versions.
"""

# /// script
# requires-python = ">=3.10,<3.13"
# dependencies = ["torch==2.10.0", "numpy"]
#
# [tool.gradcase]
# format = 1
# title = "A BatchNorm forward in training silently overwrites the statistics that a forward in eval mode saved"
# report = "https://github.com/pytorch/pytorch/issues/13402"
# library = "torch"
# kind = "defect"
# affects = "torch.nn.BatchNorm1d"
# mechanism = "saved-input"
# patch = [{ file = "torch/nn/modules/batchnorm.py", old = "        return F.batch_norm(\n            input,\n            # If", new = "        if not bn_training and torch.is_grad_enabled():\n            mean, var = self.running_mean, self.running_var\n            if mean is not None and var is not None:\n                return F.batch_norm(\n                    input, mean.clone(), var.clone(), self.weight, self.bias, eps=self.eps\n                )\n        return F.batch_norm(\n            input,\n            # If" }]
#
# [tool.gradcase.full]
# silent = "gradients"
# write = { source = "model.train()(batch)" }
# expect = [{ repro = "bug" }]
# ///

import torch
from torch import nn


def model_and_batches(device):
    model = nn.Sequential(nn.Linear(3, 2), nn.BatchNorm1d(2), nn.Tanh()).to(device)
    return model, torch.randn(4, 3).to(device), (3 * torch.randn(4, 3)).to(device)


def build(device, fixed):
    model, probe, batch = model_and_batches(device)
    norm = model[1]

    def step():
        probe_loss = model.eval()(probe).square().mean()
        if fixed:
            norm.running_mean = norm.running_mean.clone()
            norm.running_var = norm.running_var.clone()
        batch_loss = model.train()(batch).square().mean()  # writes to the running statistics
        loss = probe_loss + batch_loss
        loss.backward()
        return loss

    return {"step": step, "leaves": list(model.parameters())}


def repro(device):
    return build(device, fixed=False)


def fix(device):
    return build(device, fixed=True)


def gradient(side):
    torch.manual_seed(0)
    program = side("cpu")
    program["step"]()
    return program["leaves"][0].grad


if __name__ == "__main__":
    found, right = gradient(repro), gradient(fix)
    if torch.allclose(found, right, atol=1e-6):
        print(f"torch {torch.__version__}: this release does not have the bug")
    else:
        print(
            f"torch {torch.__version__}: reproduced: the gradient is off by {(found - right).norm() / right.norm():.0%}"
        )
