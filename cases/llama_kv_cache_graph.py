"""Llama's attention assigns each batch's keys and values into caches that last as long as the layer. With autograd
on, the assignment makes a cache part of that batch's graph. The next batch overwrites the same elements, but a
write only adds to a tensor's history, so the new graph still leads into the old one. The first batch trains, and
the second one's backward raises:

    RuntimeError: Trying to backward through the graph a second time (or directly access saved tensors after they have already been freed).

Fix: detach the caches before each write, or train without them. Detaching the new keys and values instead also
stops the error, but leaves their projections without a gradient. `retain_graph=True` keeps every batch's graph.

Upstream: at commit 689c7f2 of meta-llama/llama, the assignments are on lines 285 and 286 of llama/model.py. That
model is meant for generation, and line 456 runs it under `inference_mode`. Whoever removes that line in order to
train has to deal with the caches too.

This is a reduction to plain torch: the model puts its caches on a GPU, and needs fairscale's process groups.
"""

# /// script
# requires-python = ">=3.10,<3.13"
# dependencies = ["torch==2.5.1", "numpy"]
#
# [tool.gradcase]
# format = 1
# title = "In training, Llama's key and value caches keep the last batch's graph, and the second backward fails"
# report = "https://github.com/meta-llama/llama-cookbook/issues/247"
# library = "llama"
# kind = "misuse"
# affects = "llama.model.Attention"
# mechanism = "recurrent-state"
# code = "reduction"
#
# [tool.gradcase.full]
# error = { type = "RuntimeError", match = "backward through the graph a second time", phase = "backward" }
# write = { source = "self.cache[:length] = self.project(tokens)" }
# expect = [{ repro = "bug" }]
# ///

import torch
from torch import nn


def attend(queries, pairs):
    keys, values = pairs[:, :4], pairs[:, 4:]
    return (queries @ keys.t()).softmax(-1) @ values


class CachedAttention(nn.Module):
    def __init__(self, device, fixed):
        super().__init__()
        self.fixed = fixed
        self.project = nn.Linear(4, 8, bias=False)
        self.cache = torch.zeros(5, 8).to(device)  # each position's key and value

    def forward(self, tokens):
        length = len(tokens)
        if self.fixed:
            self.cache = self.cache.detach()
        self.cache[:length] = self.project(tokens)
        return attend(tokens, self.cache[:length])


class PlainAttention(nn.Module):
    def __init__(self):
        super().__init__()
        self.project = nn.Linear(4, 8, bias=False)

    def forward(self, tokens):
        return attend(tokens, self.project(tokens))


def train(device, model):
    model.to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    batches = torch.randn(2, 3, 4).to(device)

    def step():
        for tokens in batches:
            optimizer.zero_grad()
            loss = model(tokens).square().mean()
            loss.backward()
            optimizer.step()
        return loss

    return {"step": step}


def repro(device):
    return train(device, CachedAttention(device, fixed=False))


def fix(device):
    return train(device, CachedAttention(device, fixed=True))


def reference(device):
    return train(device, PlainAttention())


if __name__ == "__main__":
    torch.manual_seed(0)
    try:
        repro("cpu")["step"]()
        print(f"torch {torch.__version__}: this release does not have the bug")
    except RuntimeError as error:
        if "backward through the graph a second time" not in str(error):
            raise
        print(f"torch {torch.__version__}: reproduced: {error}")
