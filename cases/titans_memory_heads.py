# /// script
# dependencies = ["torch", "titans-pytorch==0.5.5"]
#
# [tool.gradcase]
# format = 1
# title = "NeuralMemory's heads share one copy of their weights, so no optimizer can step"
# report = "https://github.com/lucidrains/titans-pytorch/issues/64"
# library = "titans-pytorch"
# mechanism = "overlapping-memory"
#
# [tool.gradcase.full]
# pypi = ["titans-pytorch==0.5.5"]
# without = ["ninja"]
# needs = ["torch.utils._pytree.is_structseq_instance"]
# error = { type = "RuntimeError", match = "more than one element of the written-to tensor refers to a single memory location", phase = "forward" }
# expect = [
#   { torch = "<2.8", repro = "n/a", fix = "n/a", reason = "titans-pytorch asks for torch 2.8, and its dependency tensordict imports a helper that came then" },
#   { device = "cuda", reason = "moving the module to a GPU gives each head its own copy" },
#   { repro = "bug" },
# ]
#
# [tool.gradcase.minimal]
# error = { type = "RuntimeError", match = "more than one element of the written-to tensor refers to a single memory location", phase = "forward" }
# expect = [{ repro = "bug" }]
# ///
"""`NeuralMemory` makes the weights of its heads with `einops.repeat`, which returns an expanded view: every
head points at the same memory. Forward and backward only read it. The optimizer's step has to write a
different value for each head, and torch refuses. Moving the module to another device makes a real copy, and
so hides the bug.

Fix: clone each expanded parameter before you build the optimizer.
"""

import torch
from torch import nn

RATE = 0.1


def optimizer_step(weights, loss_of):
    def step():
        loss_of().backward()
        torch.optim.SGD(weights, lr=RATE).step()
        return weights

    return {"leaves": weights, "step": step}


def step_by_hand(weights, loss_of):
    def step():
        loss_of().backward()
        return [weight - RATE * weight.grad for weight in weights]

    return {"leaves": weights, "step": step}


def unshare(weights, loss_of):
    for weight in weights:
        weight.data = weight.data.clone()
    return weights, loss_of


def neural_memory(device):
    from titans_pytorch import NeuralMemory

    memory = NeuralMemory(dim=8, dim_head=4, heads=2, chunk_size=2).to(device)
    tokens = torch.randn(1, 4, 8).to(device)
    return list(memory.memory_model_parameters), lambda: memory(tokens)[0].square().mean()


def repro(device):
    return optimizer_step(*neural_memory(device))


def fix(device):
    return optimizer_step(*unshare(*neural_memory(device)))


def reference(device):
    return step_by_hand(*neural_memory(device))


def two_heads(device):
    weight = nn.Parameter(torch.randn(4, 4).to(device).expand(2, 4, 4))
    tokens = torch.randn(2, 3, 4).to(device)
    return [weight], lambda: (tokens @ weight).square().mean()


def minimal_repro(device):
    return optimizer_step(*two_heads(device))


def minimal_fix(device):
    return optimizer_step(*unshare(*two_heads(device)))


def minimal_reference(device):
    return step_by_hand(*two_heads(device))


if __name__ == "__main__":
    for variant in (repro, fix):
        torch.manual_seed(0)
        try:
            print(variant.__name__, "gives", variant("cpu")["step"]())
        except RuntimeError as error:
            print(variant.__name__, "fails:", error)
