"""A rotary embedding computes its cosines and sines on first use, and keeps them. If that use is a
validation run under `inference_mode`, they are inference tensors. Those have no version counter, so
autograd could not tell if they were overwritten, and it refuses to save them. The next training step's
forward pass raises:

    RuntimeError: Inference tensors cannot be saved for backward. To work around you can make a clone to get a normal tensor and use it in autograd.

Fix: fill the cache under `inference_mode(False)`.

Upstream: the cache is filled by `RotaryEmbedding._update_cos_sin_cache` in flash_attn/layers/rotary.py. The
upstream fix changes that method to refill the cache when it holds inference tensors and the module is
training. This advice is proven only on the reduction, and not on the project's own code.

This is a reduction to plain torch: flash-attn's rotary kernels need CUDA to build and to run.
"""

# /// script
# requires-python = ">=3.10,<3.13"
# dependencies = ["torch==2.5.1", "numpy"]
#
# [tool.gradcase]
# format = 1
# title = "FlashAttention's rotary embedding fills its cache under inference_mode and reuses it in training"
# report = "https://github.com/Dao-AILab/flash-attention/pull/299"
# upstream_fix = "https://github.com/Dao-AILab/flash-attention/pull/299"
# library = "flash-attn"
# kind = "defect"
# affects = "flash_attn.layers.rotary.RotaryEmbedding"
# mechanism = "inference-tensor"
# code = "reduction"
#
# [tool.gradcase.full]
# needs = ["torch.inference_mode"]
# error = { type = "RuntimeError", match = "Inference tensors cannot be saved for backward", phase = "forward" }
# write = { source = "self.cache = cosines_and_sines" }
# expect = [
#   { torch = "<1.9", repro = "n/a", fix = "n/a", reason = "inference_mode came with torch 1.9" },
#   { repro = "bug" },
# ]
# ///

import torch
from torch import nn


def cosines_and_sines(length, width, device):
    frequencies = 100 ** -(torch.arange(0, width, 2) / width)
    angles = (torch.arange(length)[:, None] * frequencies).to(device)
    return angles.cos(), angles.sin()


class Rotary(nn.Module):
    def __init__(self, fixed):
        super().__init__()
        self.fixed = fixed
        self.cache = None

    def forward(self, x):
        if self.cache is None:
            if self.fixed:
                with torch.inference_mode(False):
                    self.cache = cosines_and_sines(*x.shape, x.device)
            else:
                self.cache = cosines_and_sines(*x.shape, x.device)
        cos, sin = self.cache
        first, second = x.chunk(2, dim=1)
        return torch.cat([first * cos - second * sin, first * sin + second * cos], dim=1)


def build(device, fixed):
    model = nn.Sequential(nn.Linear(4, 4), Rotary(fixed), nn.Tanh()).to(device)
    x = torch.randn(3, 4).to(device)

    def step():
        with torch.inference_mode():
            model.eval()(x)
        loss = model.train()(x).sum()
        loss.backward()
        return loss

    return {"step": step}


def repro(device):
    return build(device, fixed=False)


def fix(device):
    return build(device, fixed=True)


if __name__ == "__main__":
    if not hasattr(torch, "inference_mode"):
        print(f"torch {torch.__version__}: cannot run here: inference_mode came with torch 1.9")
        raise SystemExit
    torch.manual_seed(0)
    try:
        repro("cpu")["step"]()
        print(f"torch {torch.__version__}: this release does not have the bug")
    except RuntimeError as error:
        if "Inference tensors cannot be saved" not in str(error):
            raise
        print(f"torch {torch.__version__}: reproduced: {error}")
