"""`torch.distributed.all_reduce` works in place. To average, Lightning 2.0.6 has it sum, and then divides out
of place. The returned mean is right and nothing is raised, but the caller's tensor holds neither its own
value nor the mean: it holds the sum, which grows with the number of ranks. `Fabric.all_reduce` calls the
strategy's method that is shown here, and averages by default.

Fix: upgrade to Lightning 2.0.7, which leaves the mean in the tensor. It still writes, so pass a clone to keep
each rank's own value. The bug is measured in lightning-fabric 1.9.0 to 2.0.6.

Upstream: in lightning-fabric 2.0.6, line 158 of lightning_fabric/utilities/distributed.py divides. Use `div_`
there.
"""

# /// script
# requires-python = ">=3.10,<3.13"
# dependencies = ["torch==2.5.1", "numpy", "setuptools<80", "lightning-fabric==2.0.6"]
#
# [tool.gradcase]
# format = 1
# title = "Lightning's all_reduce returns the mean, and leaves the sum in the tensor that it was given"
# report = "https://github.com/Lightning-AI/pytorch-lightning/issues/18228"
# upstream_fix = "https://github.com/Lightning-AI/pytorch-lightning/pull/18235"
# library = "lightning"
# kind = "defect"
# affects = "lightning.fabric.Fabric.all_reduce"
# source_has = ["_sync_ddp|sync_ddp|sync_ddp_if_available"]
# packages = ["lightning-fabric", "pytorch-lightning", "lightning"]
# mechanism = "aliasing"
#
# [tool.gradcase.full]
# pypi = ["lightning-fabric==2.0.6", "setuptools<80"]
# fix_pypi = ["lightning-fabric==2.0.7", "setuptools<80"]
# without = ["aiohttp", "requests"]
# needs = ["torch.autocast"]
# silent = "values"
# write = { file = "lightning_fabric/utilities/distributed.py", line = 155, source = "torch.distributed.all_reduce(result, op=op, group=group, async_op=False)" }
# expect = [
#   { torch = "<1.10", repro = "n/a", fix = "n/a", reason = "Lightning uses torch.autocast, which came in torch 1.10" },
#   { device = "cuda", repro = "n/a", fix = "n/a", reason = "the two ranks are forked, which CUDA does not allow" },
#   { repro = "bug" },
# ]
#
# [tool.gradcase.minimal]
# silent = "values"
# write = { source = "distributed.all_reduce(loss)" }
# expect = [
#   { device = "cuda", repro = "n/a", fix = "n/a", reason = "the two ranks are forked, which CUDA does not allow" },
#   { repro = "bug" },
# ]
# ///

import datetime
import importlib.util
import multiprocessing
import os
import sys
import tempfile
import unittest

import torch
from torch import distributed

LOSSES = [1.0, 3.0]


def run_rank(rank, folder, average, pipe):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"  # or gloo looks up the host's name
    store = distributed.FileStore(os.path.join(folder, "store"), len(LOSSES))
    distributed.init_process_group(
        "gloo", store=store, rank=rank, world_size=len(LOSSES), timeout=datetime.timedelta(seconds=60)
    )
    loss = torch.tensor(LOSSES[rank])
    result = average(loss)
    distributed.barrier()
    if rank == 0:
        pipe.send({"result": result.item(), "argument": loss.item()})


def on_two_ranks(device, average):
    if torch.device(device).type != "cpu":
        raise unittest.SkipTest("the two ranks are forked, which CUDA does not allow")
    if sys.platform != "linux":
        raise unittest.SkipTest("the two ranks are forked, and meet on Linux's loopback interface")
    context = multiprocessing.get_context("fork")

    def step():
        receiver, sender = context.Pipe(duplex=False)
        with tempfile.TemporaryDirectory() as folder, receiver:
            ranks = [
                context.Process(target=run_rank, args=(rank, folder, average, sender)) for rank in (0, 1)
            ]
            with sender:
                for process in ranks:
                    process.start()
            for process in ranks:
                process.join()
            return {name: torch.tensor(value) for name, value in receiver.recv().items()}

    return {"step": step}


def repro(device):
    package = "lightning.fabric" if importlib.util.find_spec("lightning") else "lightning_fabric"
    strategy = importlib.import_module(f"{package}.strategies").DDPStrategy
    return on_two_ranks(device, lambda loss: strategy().all_reduce(loss, reduce_op="mean"))


def reference(device):
    mean = torch.tensor(LOSSES).mean().to(device)
    return {"step": lambda: {"result": mean, "argument": mean}}


def build_minimal(device, fixed):
    def average(loss):
        distributed.all_reduce(loss)
        if fixed:
            return loss.div_(distributed.get_world_size())
        else:
            return loss / distributed.get_world_size()

    return on_two_ranks(device, average)


def minimal_repro(device):
    return build_minimal(device, fixed=False)


def minimal_fix(device):
    return build_minimal(device, fixed=True)


minimal_reference = reference


if __name__ == "__main__":
    build = repro
    if not importlib.util.find_spec("lightning_fabric"):
        print("The full level needs lightning-fabric 2.0.6. This is the minimal level.")
        build = minimal_repro
    try:
        found = build("cpu")["step"]()["argument"]
    except (ImportError, AttributeError, unittest.SkipTest) as error:
        print(f"torch {torch.__version__}: cannot run here: {error}")
    else:
        right = reference("cpu")["step"]()["argument"]
        if torch.allclose(found, right):
            print(f"torch {torch.__version__}: this release does not have the bug")
        else:
            print(
                f"torch {torch.__version__}: reproduced: the tensor holds {found.tolist()}, not {right.tolist()}"
            )
