# /// script
# dependencies = ["torch"]
#
# [tool.gradcase]
# format = 1
# title = "A lookup in an Embedding with max_norm rewrites the weight that an earlier product saved"
# report = "https://github.com/pytorch/pytorch/issues/26596"
# library = "torch"
# mechanism = "saved-input"
#
# [tool.gradcase.full]
# error = { type = "RuntimeError", match = "FloatTensor \\[\\d+, \\d+\\]\\] is at version \\d+; expected version \\d+", phase = "backward" }
# expect = [{ repro = "bug" }]
# ///
"""With `max_norm`, every lookup rescales the rows that it reads, in the embedding's own weight. A product
that used `embedding.weight` earlier has saved that tensor for the backward pass. The lookup counts as a
write even when, as here, no row is over the limit. Upstream documents this and has not changed it.

Fix: give the product `embedding.weight.clone()`, or do every lookup before it. `.detach()` is no fix: it
shares the weight's memory and version, and drops a part of its gradient.
"""

import torch
from torch import nn


def build(device, weight_of):
    embedding = nn.Embedding(5, 3, max_norm=10.0).to(device)
    projection = torch.randn(3, 2).to(device).requires_grad_()
    tokens = torch.tensor([1, 3]).to(device)

    def step():
        keys = weight_of(embedding) @ projection
        queries = embedding(tokens) @ projection
        loss = (queries @ keys.t()).logsumexp(dim=1).sum()
        loss.backward()
        return loss

    return {"leaves": [embedding.weight, projection], "step": step}


def repro(device):
    return build(device, lambda embedding: embedding.weight)


def fix(device):
    return build(device, lambda embedding: embedding.weight.clone())


if __name__ == "__main__":
    for variant in (repro, fix):
        torch.manual_seed(0)
        try:
            print(variant.__name__, "gives", variant("cpu")["step"]())
        except RuntimeError as error:
            print(variant.__name__, "fails:", error)
