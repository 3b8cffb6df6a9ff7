"""`NystromAttention` cuts one projection into queries, keys and values with `chunk`, rearranges them into
heads, and scales the queries with `*=`. Autograd cannot record a write to one of several views that came
from one call, and a view of such a view inherits the ban. So the message names the last rearrangement, and
not `chunk`. Before torch 1.9 this was a warning. The forward pass raises, here on torch 1.10:

    RuntimeError: Output 0 of ReshapeAliasBackward0 is a view and is being modified inplace. This view is the output of a function that returns multiple views. Such functions do not allow the output views to be modified inplace. You should replace the inplace operation by an out-of-place one.

Fix: upgrade to nystrom-attention 0.0.11, which scales out of place. The bug is measured in nystrom-attention
0.0.7 to 0.0.10; the case cannot run on the releases before.

Upstream: in nystrom-attention 0.0.10, line 91 of nystrom_attention/nystrom_attention.py multiplies `q` by
the scale with `*=`. Assign the product to `q` instead.
"""

# /// script
# requires-python = ">=3.10,<3.13"
# dependencies = ["torch==2.5.1", "nystrom-attention==0.0.10", "einops==0.4.1", "numpy"]
#
# [tool.gradcase]
# format = 1
# title = "Nyströmformer's NystromAttention scales its queries in place, and they are a view from chunk"
# report = "https://github.com/lucidrains/nystrom-attention/issues/13"
# upstream_fix = "https://github.com/lucidrains/nystrom-attention/pull/7"
# library = "nystrom-attention"
# kind = "defect"
# affects = "nystrom_attention.NystromAttention"
# mechanism = "multi-output-view"
#
# [tool.gradcase.full]
# pypi = ["nystrom-attention==0.0.10", "einops==0.4.1"]
# fix_pypi = ["nystrom-attention==0.0.11", "einops==0.4.1"]
# error = { type = "RuntimeError", match = "Output 0 of (Permute|View|ReshapeAlias).* is a view and is being modified inplace.* returns multiple views", phase = "forward" }
# write = { file = "nystrom_attention/nystrom_attention.py", line = 91, source = "q *= self.scale" }
# expect = [{ torch = ">=1.9", repro = "bug" }]
#
# [tool.gradcase.minimal]
# error = { type = "RuntimeError", match = "Output 0 of Permute.* is a view and is being modified inplace.* returns multiple views", phase = "forward" }
# write = { source = "query *= 0.5" }
# expect = [{ torch = ">=1.9", repro = "bug" }]
# ///

import torch
from torch import nn


def train(device, model):
    model.to(device)
    tokens = torch.randn(2, 6, 8).to(device).requires_grad_()

    def step():
        loss = model(tokens).square().sum()
        loss.backward()
        return loss

    return {"step": step}


def repro(device):
    from nystrom_attention import NystromAttention

    return train(device, NystromAttention(dim=8, dim_head=4, heads=2, num_landmarks=3))


class Attention(nn.Module):
    def __init__(self, fixed):
        super().__init__()
        self.fixed = fixed
        self.project = nn.Linear(8, 24, bias=False)

    def forward(self, tokens):
        parts = self.project(tokens).chunk(3, dim=-1)
        query, key, value = (part.view(2, 6, 2, 4).permute(0, 2, 1, 3) for part in parts)
        if self.fixed:
            query = query * 0.5
        else:
            query *= 0.5
        return (query @ key.transpose(2, 3)).softmax(dim=-1) @ value


def minimal_repro(device):
    return train(device, Attention(fixed=False))


def minimal_fix(device):
    return train(device, Attention(fixed=True))


if __name__ == "__main__":
    torch.manual_seed(0)
    try:
        case = repro("cpu")
    except ImportError:
        print("The full level needs nystrom-attention 0.0.10 and einops 0.4.1, so the minimal level runs.")
        case = minimal_repro("cpu")
    try:
        case["step"]()
        print(f"torch {torch.__version__}: this release does not have the bug")
    except RuntimeError as error:
        if "is a view and is being modified inplace" not in str(error):
            raise
        print(f"torch {torch.__version__}: reproduced: {error}")
