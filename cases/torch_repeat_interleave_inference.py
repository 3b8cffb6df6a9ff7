"""Nothing here writes in place or leaves inference mode: the fault is torch 1.9's. Inference mode holds for
one thread only. A large CPU operation is shared among worker threads, which are not in that mode, and torch
refuses their writes to the operation's own result. A small tensor passes, and so does one thread. Otherwise
the call raises:

    RuntimeError: Inplace update to inference tensor outside InferenceMode is not allowed.You can make a clone to get a normal tensor before doing inplace update.See https://github.com/pytorch/rfcs/pull/17 for more details.

Fix: upgrade to torch 1.10, or use `no_grad` instead. Cloning the input, as the message advises, does not
help, because the input is not the tensor that is written. The bug is measured in torch 1.9.1.

Upstream: the fault is in the compiled CPU code behind `torch.repeat_interleave` in torch 1.9, so there is
no Python line to change. torch 1.10 does not have it.
"""

# /// script
# requires-python = ">=3.8,<3.10"
# dependencies = ["torch==1.9.1", "numpy<2"]
#
# [tool.gradcase]
# format = 1
# title = "torch.repeat_interleave of a large tensor under inference_mode is refused as an update in place"
# report = "https://github.com/pytorch/pytorch/issues/75595"
# library = "torch"
# kind = "defect"
# affects = "torch.repeat_interleave"
# mechanism = "inference-tensor"
#
# [tool.gradcase.full]
# needs = ["torch.inference_mode"]
# error = { type = "RuntimeError", match = "Inplace update to inference tensor outside InferenceMode", phase = "forward" }
# write = { source = "return torch.repeat_interleave(rows, 2, dim=0)" }
# expect = [
#   { torch = "<1.9", repro = "n/a", fix = "n/a", reason = "inference_mode came with torch 1.9" },
#   { torch = "<1.10", device = "cpu", repro = "bug" },
# ]
# ///

import torch


def build(device, fixed):
    torch.set_num_threads(2)
    rows = torch.randn(50_000, 8).to(device)

    def step():
        if fixed:
            with torch.no_grad():
                return torch.repeat_interleave(rows, 2, dim=0)
        else:
            with torch.inference_mode():
                return torch.repeat_interleave(rows, 2, dim=0)

    return {"step": step}


def repro(device):
    return build(device, fixed=False)


def fix(device):
    return build(device, fixed=True)


def reference(device):
    rows = torch.randn(50_000, 8).to(device)
    return {"step": lambda: torch.stack([rows, rows], dim=1).flatten(0, 1)}


if __name__ == "__main__":
    if not hasattr(torch, "inference_mode"):
        print(f"torch {torch.__version__}: cannot run here: inference_mode came with torch 1.9")
        raise SystemExit
    torch.manual_seed(0)
    try:
        repro("cpu")["step"]()
        print(f"torch {torch.__version__}: this release does not have the bug")
    except RuntimeError as error:
        if "Inplace update to inference tensor" not in str(error):
            raise
        print(f"torch {torch.__version__}: reproduced: {error}")
