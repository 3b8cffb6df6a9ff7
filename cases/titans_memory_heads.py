"""`NeuralMemory` makes the weights of its heads with `einops.repeat`, which returns an expanded view: every
head points at the same memory. Forward and backward only read it. Moving the module to another device makes a
real copy, and so hides the bug. The optimizer's step has to write a different value for each head, and raises:

    RuntimeError: unsupported operation: more than one element of the written-to tensor refers to a single memory location. Please clone() the tensor before performing the operation.

Fix: clone each expanded parameter before you build the optimizer. The bug is measured in titans-pytorch 0.3.4
to 0.5.5; the case cannot run on the releases before.

Upstream: in titans-pytorch 0.5.5, the views are made at `titans_pytorch/neural_memory.py`, line 387. Call
`.clone()` on each result of `repeat` there.
"""

# /// script
# requires-python = ">=3.10,<3.13"
# dependencies = ["torch==2.9.1", "numpy", "titans-pytorch==0.5.5", "tensordict==0.7.2"]
#
# [tool.gradcase]
# format = 1
# title = "The heads of NeuralMemory in titans-pytorch share one copy of their weights, so no optimizer can step"
# report = "https://github.com/lucidrains/titans-pytorch/issues/64"
# library = "titans-pytorch"
# kind = "defect"
# affects = "titans_pytorch.NeuralMemory"
# mechanism = "overlapping-memory"
# patch = [{ file = "titans_pytorch/neural_memory.py", old = "h = heads) for p in memory_model_parameters", new = "h = heads).clone() for p in memory_model_parameters" }]
#
# [tool.gradcase.full]
# pypi = ["titans-pytorch==0.5.5", "tensordict==0.7.2"]  # the newest tensordict needs torch 2.8
# without = ["ninja"]
# needs = ["torch.nn.attention.flex_attention"]
# error = { type = "RuntimeError", match = "more than one element of the written-to tensor refers to a single memory location", phase = "forward" }
# write = { source = "optimizer.step()" }
# expect = [
#   { torch = "<2.5", repro = "n/a", fix = "n/a", reason = "titans-pytorch imports x-transformers, which needs the flex attention that came in torch 2.5" },
#   { device = "cuda", reason = "moving the module to a GPU gives each head its own copy" },
#   { repro = "bug" },
# ]
#
# [tool.gradcase.minimal]
# error = { type = "RuntimeError", match = "more than one element of the written-to tensor refers to a single memory location", phase = "forward" }
# write = { source = "optimizer.step()" }
# expect = [{ repro = "bug" }]
# ///

import importlib.util

import torch
from torch import nn

RATE = 0.1


class Heads(nn.Module):
    def __init__(self, weight, fixed):
        super().__init__()
        if fixed:
            self.weight = nn.Parameter(weight.expand(2, 4, 4).clone())
        else:
            self.weight = nn.Parameter(weight.expand(2, 4, 4))

    def forward(self, tokens):
        return tokens @ self.weight


def train(weights, loss_of):
    optimizer = torch.optim.SGD(weights, lr=RATE)

    def step():
        optimizer.zero_grad()
        loss = loss_of()
        loss.backward()
        optimizer.step()
        return loss

    return {"step": step}


def train_without_writing(weights, loss_of):
    def step():
        for weight in weights:
            weight.grad = None
        loss = loss_of()
        loss.backward()
        for weight in weights:
            weight.data = weight.data - RATE * weight.grad
        return loss

    return {"step": step}


def neural_memory(device, fixed):
    from titans_pytorch import NeuralMemory

    memory = NeuralMemory(dim=8, dim_head=4, heads=2, chunk_size=2).to(device)
    if fixed:
        for weight in memory.memory_model_parameters:
            weight.data = weight.data.clone()
    tokens = torch.randn(1, 4, 8).to(device)
    return list(memory.memory_model_parameters), lambda: memory(tokens)[0].square().mean()


def repro(device):
    return train(*neural_memory(device, fixed=False))


def fix(device):
    return train(*neural_memory(device, fixed=True))


def reference(device):
    return train_without_writing(*neural_memory(device, fixed=False))


def two_heads(device, fixed):
    heads = Heads(torch.randn(4, 4).to(device), fixed)  # moving the module would copy its weight
    tokens = torch.randn(2, 3, 4).to(device)
    return [heads.weight], lambda: heads(tokens).square().mean()


def minimal_repro(device):
    return train(*two_heads(device, fixed=False))


def minimal_fix(device):
    return train(*two_heads(device, fixed=True))


def minimal_reference(device):
    return train_without_writing(*two_heads(device, fixed=False))


if __name__ == "__main__":
    build = repro
    if not importlib.util.find_spec("titans_pytorch"):
        print("The full level needs titans-pytorch 0.5.5. This is the minimal level.")
        build = minimal_repro
    torch.manual_seed(0)
    try:
        build("cpu")["step"]()
        print(f"torch {torch.__version__}: this release does not have the bug")
    except (ImportError, AttributeError) as error:
        print(f"torch {torch.__version__}: cannot run here: {error}")
    except RuntimeError as error:
        if "refers to a single memory location" not in str(error):
            raise
        print(f"torch {torch.__version__}: reproduced: {error}")
