"""The custom Function behind bitsandbytes' 4-bit product keeps its weight as an attribute of `ctx`. Autograd does not
know of such a tensor: it checks no version, and a non-reentrant checkpoint does not replace it with the one from its
second run. A caller that streams frozen layers through reused buffers relies on that second run to load each layer
again. Backward instead reads the buffer of the first run, which by then holds another layer. Nothing is raised and
the loss is right, but the gradient of everything before that layer is wrong.

Fix: keep the weight with `ctx.save_for_backward`. Without the checkpoint, the same write then raises the version
error. A caller who cannot change the Function has to pass it a clone, which keeps every layer in memory.

Upstream: in bitsandbytes 0.50.1, line 358 of bitsandbytes/autograd/_functions.py puts the weight on `ctx`, and
line 354 does the same with its scales. https://github.com/bitsandbytes-foundation/bitsandbytes/pull/2035 proposes to
save the weight. Scales that are streamed too would need the same. This advice is not proven on bitsandbytes itself,
because the case is a reduction to plain torch, with weights that are not quantized.
"""

# /// script
# requires-python = ">=3.10,<3.13"
# dependencies = ["torch==2.5.1", "numpy"]
#
# [tool.gradcase]
# format = 1
# title = "bitsandbytes keeps a weight as an attribute of ctx, so backward reads the layer that was loaded over it"
# report = "https://github.com/bitsandbytes-foundation/bitsandbytes/issues/2034"
# library = "bitsandbytes"
# kind = "defect"
# affects = "bitsandbytes.matmul_4bit"
# mechanism = "saved-input"
# code = "reduction"
#
# [tool.gradcase.full]
# silent = "gradients"
# write = { source = "buffer.copy_(stored)" }
# expect = [
#   { torch = "<1.11", repro = "n/a", fix = "n/a", reason = "the non-reentrant checkpoint came with torch 1.11" },
#   { repro = "bug" },
# ]
# ///

import inspect
import itertools
import unittest

import torch
from torch.utils.checkpoint import checkpoint


def train(device, layer):
    prompt = torch.randn(2, 4).to(device).requires_grad_()
    frozen_weights = (torch.randn(3, 4, 4) / 2).to(device)

    def step():
        hidden = prompt
        for stored in frozen_weights:
            hidden = layer(hidden, stored)
        loss = hidden.square().sum()
        loss.backward()
        return loss

    return {"step": step, "leaves": [prompt]}


def build(device, fixed):
    if "use_reentrant" not in inspect.signature(checkpoint).parameters:
        raise unittest.SkipTest("the non-reentrant checkpoint came with torch 1.11")

    class FrozenProduct(torch.autograd.Function):
        @staticmethod
        def forward(ctx, hidden, weight):
            if fixed:
                ctx.save_for_backward(weight)
            else:
                ctx.weight = weight
            return hidden @ weight

        @staticmethod
        def backward(ctx, gradient):
            if fixed:
                (weight,) = ctx.saved_tensors
            else:
                weight = ctx.weight
            return gradient @ weight.t(), None

    buffers = itertools.cycle([torch.zeros(4, 4).to(device) for _ in range(2)])

    def load_and_run(hidden, stored):
        buffer = next(buffers)
        buffer.copy_(stored)
        return FrozenProduct.apply(hidden, buffer).tanh()

    return train(device, lambda hidden, stored: checkpoint(load_and_run, hidden, stored, use_reentrant=False))


def repro(device):
    return build(device, fixed=False)


def fix(device):
    return build(device, fixed=True)


def reference(device):
    return train(device, lambda hidden, stored: (hidden @ stored).tanh())


if __name__ == "__main__":

    def gradient_of(side):
        torch.manual_seed(0)
        case = side("cpu")
        case["step"]()
        return case["leaves"][0].grad

    try:
        found, right = gradient_of(repro), gradient_of(reference)
    except unittest.SkipTest as reason:
        print(f"torch {torch.__version__}: cannot run here: {reason}")
        raise SystemExit from None
    if torch.allclose(found, right, atol=1e-6):
        print(f"torch {torch.__version__}: this release does not have the bug")
    else:
        print(
            f"torch {torch.__version__}: reproduced: the gradient is off by {(found - right).norm() / right.norm():.0%}"
        )
