"""With one tensor-parallel rank there is nothing to gather, so Megatron's gather, an `autograd.Function`,
returns its input. Autograd makes that a view which must not change. `vocab_parallel_cross_entropy` then
turns the logits into probabilities in place, and saves them. It does so after `.float()`, which copies
half-precision logits but not float32 ones, so only float32 training fails. The write is inside another
Function, where autograd is off, and so it is the backward pass that raises:

    RuntimeError: Output 0 of _GatherFromModelParallelRegionBackward is a view and its base or another view of its base has been modified inplace. This view was created inside a custom Function (or because an input was returned as-is) and the autograd logic to handle view+inplace would override the custom backward associated with the custom Function, leading to incorrect gradients. This behavior is forbidden. You can fix this by cloning the output of the custom Function.

Older releases of torch raise the same error when the logits are saved, in the forward pass.

Fix: upgrade to megatron-core 0.20.1, which skips the gather for one rank. The loss still overwrites float32
logits, so give it a clone if you use them again: https://github.com/NVIDIA/Megatron-LM/pull/1594 The bug is
measured in megatron-core 0.8.0 to 0.19.2.

Upstream: in megatron-core 0.18.2, line 509 of megatron/core/tensor_parallel/mappings.py applies the gather,
and line 45 of cross_entropy.py beside it is the first write. Return the input before line 509 if the group
has one rank.

Where Triton is not installed, a placeholder stands in for the one module of GPU kernels that imports it here.
"""

# /// script
# requires-python = "==3.12.*"
# dependencies = ["torch==2.10.0", "megatron-core==0.18.2", "numpy"]
#
# [tool.gradcase]
# format = 1
# title = "Megatron's cross entropy overwrites float32 logits that its gather returned as they were"
# report = "https://github.com/NVIDIA/Megatron-LM/issues/6656"
# upstream_fix = "https://github.com/NVIDIA/Megatron-LM/pull/6657"
# library = "megatron-core"
# kind = "defect"
# affects = "megatron.core.tensor_parallel.vocab_parallel_cross_entropy"
# mechanism = "custom-function-view"
#
# [tool.gradcase.full]
# pypi = ["megatron-core==0.18.2"]
# fix_pypi = ["megatron-core==0.20.1"]
# error = { type = "RuntimeError", match = "_GatherFromModelParallelRegion.* is a view and .* modified inplace. This view was created inside a custom Function", phase = "backward" }
# write = { file = "megatron/core/tensor_parallel/cross_entropy.py", line = 45, source = "vocab_parallel_logits -= logits_max.unsqueeze(dim=-1)" }
# expect = [{ repro = "bug" }]
#
# [tool.gradcase.minimal]
# error = [
#   { type = "RuntimeError", match = "GatherFromOneRank.* is a view and .* modified inplace. This view was created inside a custom Function", phase = "backward" },
#   { type = "RuntimeError", match = "GatherFromOneRank.* is a view and .* modified inplace. This view was created inside a custom Function", phase = "forward" },
# ]
# write = { source = "logits -= logits.logsumexp" }
# expect = [{ torch = ">=1.9", repro = "bug" }]
# ///

import importlib.util
import os
import sys
from unittest import mock

import torch
from torch import distributed, nn
from torch.nn import functional


def train(device, token_losses):
    head = nn.Linear(4, 6, bias=False).to(device)
    hidden = torch.randn(3, 2, 4).to(device)
    labels = torch.randint(6, (3, 2)).to(device)

    def step():
        loss = token_losses(head(hidden), labels).mean()
        loss.backward()
        return loss

    def check():  # the proof runs in float64, where Megatron's loss works on a copy
        loss = functional.cross_entropy(head(hidden).flatten(0, 1), labels.flatten())
        return torch.allclose(head.weight.grad, torch.autograd.grad(loss, head.weight)[0], atol=1e-5)

    return {"step": step, "check": check}


def repro(device):
    if not importlib.util.find_spec("triton"):  # only this module needs it, and it is never called
        sys.modules.setdefault("megatron.core.transformer.moe.paged_stash", mock.MagicMock())
    from megatron.core import parallel_state
    from megatron.core.tensor_parallel import (
        gather_from_tensor_model_parallel_region,
        vocab_parallel_cross_entropy,
    )

    if not distributed.is_initialized():
        if sys.platform == "linux":
            os.environ["GLOO_SOCKET_IFNAME"] = "lo"  # or gloo looks up the host's name
        distributed.init_process_group("gloo", store=distributed.HashStore(), rank=0, world_size=1)
        parallel_state.initialize_model_parallel()

    def token_losses(logits, labels):
        return vocab_parallel_cross_entropy(gather_from_tensor_model_parallel_region(logits), labels)

    return train(device, token_losses)


class GatherFromOneRank(torch.autograd.Function):
    @staticmethod
    def forward(ctx, shard):
        return shard

    @staticmethod
    def backward(ctx, gradient):
        return gradient


class CrossEntropy(torch.autograd.Function):
    @staticmethod
    def forward(ctx, logits, labels):
        logits -= logits.logsumexp(dim=-1, keepdim=True)
        ctx.save_for_backward(logits, labels)
        return -logits.gather(-1, labels[..., None]).sum(dim=-1)

    @staticmethod
    def backward(ctx, gradient):
        log_probabilities, labels = ctx.saved_tensors
        return (log_probabilities.exp() - functional.one_hot(labels, 6)) * gradient[..., None], None


def build_minimal(device, fixed):
    def token_losses(shard, labels):
        if fixed:
            logits = shard
        else:
            logits = GatherFromOneRank.apply(shard)
        return CrossEntropy.apply(logits, labels)

    return train(device, token_losses)


def minimal_repro(device):
    return build_minimal(device, fixed=False)


def minimal_fix(device):
    return build_minimal(device, fixed=True)


if __name__ == "__main__":
    torch.manual_seed(0)
    try:
        case = repro("cpu")
    except ImportError:
        print("The full level needs megatron-core 0.18.2, so the minimal level runs.")
        case = minimal_repro("cpu")
    try:
        case["step"]()
        print(f"torch {torch.__version__}: this release does not have the bug")
    except RuntimeError as error:
        if "created inside a custom Function" not in str(error):
            raise
        print(f"torch {torch.__version__}: reproduced: {error}")
