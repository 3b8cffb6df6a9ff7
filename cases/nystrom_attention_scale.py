# /// script
# dependencies = ["torch", "nystrom-attention==0.0.10", "einops==0.4.1"]
#
# [tool.gradcase]
# format = 1
# title = "Nyström attention scales its queries in place, and they are a view from chunk"
# report = "https://github.com/lucidrains/nystrom-attention/issues/13"
# upstream_fix = "https://github.com/lucidrains/nystrom-attention/pull/7"
# library = "nystrom-attention"
# mechanism = "multi-output-view"
#
# [tool.gradcase.full]
# pypi = ["nystrom-attention==0.0.10", "einops==0.4.1"]
# fix_pypi = ["nystrom-attention==0.0.11", "einops==0.4.1"]
# error = { type = "RuntimeError", match = "Output 0 of (Permute|View|ReshapeAlias).* is a view and is being modified inplace.* returns multiple views", phase = "forward" }
# expect = [{ torch = ">=1.9", repro = "bug" }]
#
# [tool.gradcase.minimal]
# error = { type = "RuntimeError", match = "Output 0 of Permute.* is a view and is being modified inplace.* returns multiple views", phase = "forward" }
# expect = [{ torch = ">=1.9", repro = "bug" }]
# ///
"""`NystromAttention` cuts one projection into queries, keys and values with `chunk`, rearranges them into
heads, and scales the queries with `*=`. Autograd cannot record a write to one of several views that came
from one call, and a view of such a view inherits the ban. So the message names the last rearrangement, and
not `chunk`. Before torch 1.9 this was a warning.

Fix: upgrade to nystrom-attention 0.0.11, which scales out of place.
"""

import torch
from torch import nn


def train(device, attend):
    tokens = torch.randn(2, 6, 8).to(device).requires_grad_()

    def step():
        loss = attend(tokens).square().sum()
        loss.backward()
        return loss

    return {"leaves": [tokens], "step": step}


def repro(device):
    from nystrom_attention import NystromAttention

    return train(device, NystromAttention(dim=8, dim_head=4, heads=2, num_landmarks=3).to(device))


def attention(device, scale):
    project = nn.Linear(8, 24, bias=False).to(device)

    def attend(tokens):
        parts = project(tokens).chunk(3, dim=-1)
        query, key, value = (part.view(2, 6, 2, 4).permute(0, 2, 1, 3) for part in parts)
        return (scale(query) @ key.transpose(2, 3)).softmax(dim=-1) @ value

    return train(device, attend)


def minimal_repro(device):
    def scale(query):
        query *= 0.5
        return query

    return attention(device, scale)


def minimal_fix(device):
    def scale(query):
        query = query * 0.5
        return query

    return attention(device, scale)


if __name__ == "__main__":
    for variant in (repro, minimal_repro, minimal_fix):
        torch.manual_seed(0)
        try:
            print(variant.__name__, "gives", variant("cpu")["step"]())
        except RuntimeError as error:
            print(variant.__name__, "fails:", error)
