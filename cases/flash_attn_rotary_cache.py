# /// script
# dependencies = ["torch"]
#
# [tool.gradcase]
# format = 1
# title = "A rotary cache that was filled under inference_mode is reused in training"
# report = "https://github.com/Dao-AILab/flash-attention/pull/299"
# upstream_fix = "https://github.com/Dao-AILab/flash-attention/pull/299"
# library = "flash-attn"
# mechanism = "inference-tensor"
# code = "reduction"
#
# [tool.gradcase.full]
# needs = ["torch.inference_mode"]
# error = { type = "RuntimeError", match = "Inference tensors cannot be saved for backward", phase = "forward" }
# expect = [
#   { torch = "<1.9", repro = "n/a", fix = "n/a", reason = "inference_mode came with torch 1.9" },
#   { repro = "bug" },
# ]
# ///
"""A rotary embedding computes its cosines and sines on first use, and keeps them. If that use is a
validation run under `inference_mode`, they are inference tensors. Those have no version counter, so autograd
could not tell if they were overwritten, and it refuses to save them in the next training step.

Fix: fill the cache under `inference_mode(False)`. Upstream instead refills it when training finds that it
holds inference tensors.

This is a reduction to plain torch: flash-attn's rotary kernels need CUDA to build and to run.
"""

import torch
from torch import nn


class Rotary(nn.Module):
    cache = None

    def tables(self, x):
        length, width = x.shape
        frequencies = 100 ** -(torch.arange(0, width, 2) / width)
        angles = (torch.arange(length)[:, None] * frequencies).to(x.device)
        return angles.cos(), angles.sin()

    def forward(self, x):
        if self.cache is None:
            self.cache = self.tables(x)
        cos, sin = self.cache
        first, second = x.chunk(2, dim=1)
        return torch.cat([first * cos - second * sin, first * sin + second * cos], dim=1)


class TrainableRotary(Rotary):
    def tables(self, x):
        with torch.inference_mode(False):
            return super().tables(x)


def build(device, rotary):
    model = nn.Sequential(nn.Linear(4, 4), rotary, nn.Tanh()).to(device)
    x = torch.randn(3, 4).to(device)

    def step():
        with torch.inference_mode():
            model.eval()(x)
        loss = model.train()(x).sum()
        loss.backward()
        return loss

    return {"leaves": [model[0].weight], "step": step}


def repro(device):
    return build(device, Rotary())


def fix(device):
    return build(device, TrainableRotary())


if __name__ == "__main__":
    for variant in (repro, fix):
        torch.manual_seed(0)
        try:
            print(variant.__name__, "gives", variant("cpu")["step"]())
        except RuntimeError as error:
            print(variant.__name__, "fails:", error)
