# /// script
# dependencies = ["torch"]
#
# [tool.gradcase]
# format = 1
# title = "A second forward under DistributedDataParallel rewrites the statistics that BatchNorm saved"
# report = "https://github.com/pytorch/pytorch/issues/175024"
# upstream_fix = "https://github.com/pytorch/pytorch/pull/175851"
# library = "torch"
# mechanism = "ddp-buffer"
#
# [tool.gradcase.full]
# error = { type = "RuntimeError", match = "FloatTensor \\[\\d+\\]\\] is at version \\d+; expected version \\d+", phase = "backward" }
# expect = [{ torch = "<2.12", repro = "bug" }]
# ///
"""Before each forward, DistributedDataParallel copies rank 0's buffers over every rank's, in place, even
when there is one rank. BatchNorm saves its running statistics for the backward pass, so a second forward
before that pass spoils the first, as when a discriminator scores real and fake samples. The report calls
this new in torch 2.6, but it is as old as the releases here.

Fix: upgrade to torch 2.12, whose broadcast leaves version counters alone, or pass
`broadcast_buffers=False`, after which each rank keeps running statistics of its own. One forward on the
two batches joined also stops the error, but normalises them together, which changes the loss.
"""

import os
import sys

import torch
from torch import distributed, nn
from torch.nn.parallel import DistributedDataParallel


def build(device, **options):
    if not distributed.is_initialized():
        if sys.platform == "linux":
            os.environ["GLOO_SOCKET_IFNAME"] = "lo"  # or gloo looks up the host's name
        distributed.init_process_group("gloo", store=distributed.HashStore(), rank=0, world_size=1)
    layers = nn.Sequential(nn.Linear(4, 3, bias=False), nn.BatchNorm1d(3), nn.Tanh()).to(device)
    critic = DistributedDataParallel(layers, **options)
    real, fake = torch.randn(2, 5, 4).to(device)

    def step():
        real_score = critic(real).mean()
        fake_score = critic(fake).mean()
        loss = fake_score - real_score
        loss.backward()
        return loss

    return {"leaves": [layers[0].weight, layers[1].weight], "step": step}


def repro(device):
    return build(device)


def fix(device):
    return build(device, broadcast_buffers=False)


if __name__ == "__main__":
    for variant in (repro, fix):
        torch.manual_seed(0)
        try:
            print(variant.__name__, "gives", variant("cpu")["step"]())
        except RuntimeError as error:
            print(variant.__name__, "fails:", error)
