"""In `MaskedCrossAttention`, a token attends to the last image before it. For a token before the first image
every score is masked, and softmax then gives equal weights to all the images. The layer means to zero those
weights, but calls `masked_fill` as if it worked in place, and drops the copy that it returns. Nothing is
raised, and the opening text of a causal model sees the images that follow it.

Fix: upgrade to flamingo-pytorch 0.1.2, which assigns the result. `masked_fill_` is not a fix, since it would
overwrite the result that softmax saved for the backward pass. The bug is measured in flamingo-pytorch 0.0.9
to 0.1.1; the case cannot run on the releases before.

Upstream: in flamingo-pytorch 0.1.1, the call is on line 179 of flamingo_pytorch/flamingo_pytorch.py. Assign
its result to `attn`.
"""

# /// script
# requires-python = ">=3.10,<3.13"
# dependencies = ["torch==2.5.1", "flamingo-pytorch==0.1.1", "einops==0.4.1", "einops-exts==0.0.4", "numpy"]
#
# [tool.gradcase]
# format = 1
# title = "flamingo-pytorch drops the result of masked_fill, so text attends to images that come after it"
# report = "https://github.com/lucidrains/flamingo-pytorch/issues/10"
# upstream_fix = "https://github.com/lucidrains/flamingo-pytorch/commit/10913abbc8b2ceabb2320560d7d9b85fcb85eee3"
# library = "flamingo-pytorch"
# kind = "defect"
# affects = "flamingo_pytorch.flamingo_pytorch.MaskedCrossAttention"
# mechanism = "lost-write"
#
# [tool.gradcase.full]
# pypi = ["flamingo-pytorch==0.1.1", "einops==0.4.1", "einops-exts==0.0.4"]
# fix_pypi = ["flamingo-pytorch==0.1.2", "einops==0.4.1", "einops-exts==0.0.4"]
# silent = "values"
# write = { file = "flamingo_pytorch/flamingo_pytorch.py", line = 179, source = "attn.masked_fill(text_without_media_mask, 0.)" }
# expect = [{ repro = "bug" }]
#
# [tool.gradcase.minimal]
# silent = "values"
# write = { source = "weights.masked_fill(image_of_token == 0, 0)" }
# expect = [{ repro = "bug" }]
# ///

import importlib.util

import torch
from torch import nn

IMAGE_STARTS = [False, False, True, False, True]


def train(device, layer, attend):
    layer.to(device)
    text = torch.randn(1, 5, 4).to(device).requires_grad_()
    images = torch.randn(1, 2, 3, 4).to(device).requires_grad_()
    image_starts = torch.tensor([IMAGE_STARTS]).to(device)

    def step():
        output = attend(layer, text, images, image_starts)
        output.square().sum().backward()
        return output

    return {"step": step}


def cross_attention():
    from flamingo_pytorch.flamingo_pytorch import MaskedCrossAttention

    return MaskedCrossAttention(dim=4, dim_head=4, heads=1)


def repro(device):
    return train(device, cross_attention(), lambda layer, *inputs: layer(*inputs))


def attend_token_by_token(queries, keys, values):
    rows = []
    for position, query in enumerate(queries):
        image = sum(IMAGE_STARTS[: position + 1]) - 1
        rows.append((keys[image] @ query).softmax(dim=0) @ values[image] if image >= 0 else 0 * query)
    return torch.stack(rows)[None]


def reference(device):
    def attend(layer, text, images, image_starts):
        queries = layer.to_q(layer.norm(text[0])) * layer.scale
        return layer.to_out(attend_token_by_token(queries, *layer.to_kv(images[0]).chunk(2, dim=-1)))

    return train(device, cross_attention(), attend)


class CrossAttention(nn.Module):
    def __init__(self, fixed):
        super().__init__()
        self.fixed = fixed
        self.query = nn.Linear(4, 4)

    def forward(self, text, images, image_starts):
        patches = images.flatten(1, 2)
        image_of_token = image_starts.cumsum(dim=1)[..., None]
        image_of_patch = torch.tensor([1, 1, 1, 2, 2, 2]).to(text.device)
        scores = self.query(text) @ patches.transpose(1, 2)
        weights = scores.masked_fill(image_of_token != image_of_patch, -1e9).softmax(dim=-1)
        if self.fixed:
            weights = weights.masked_fill(image_of_token == 0, 0)
        else:
            weights.masked_fill(image_of_token == 0, 0)
        return weights @ patches


def minimal_repro(device):
    return train(device, CrossAttention(fixed=False), lambda layer, *inputs: layer(*inputs))


def minimal_fix(device):
    return train(device, CrossAttention(fixed=True), lambda layer, *inputs: layer(*inputs))


def minimal_reference(device):
    def attend(layer, text, images, image_starts):
        return attend_token_by_token(layer.query(text[0]), images[0], images[0])

    return train(device, CrossAttention(fixed=True), attend)


if __name__ == "__main__":
    builders = repro, reference
    if not importlib.util.find_spec("flamingo_pytorch"):
        print("The full level needs flamingo-pytorch 0.1.1, so the minimal level runs.")
        builders = minimal_repro, minimal_reference
    results = []
    for builder in builders:
        torch.manual_seed(0)
        results.append(builder("cpu")["step"]())
    found, right = results
    if torch.allclose(found, right, atol=1e-6):
        print(f"torch {torch.__version__}: this release does not have the bug")
    else:
        print(
            f"torch {torch.__version__}: reproduced: the output is off by up to {(found - right).abs().max():.4f}"
        )
