# /// script
# dependencies = ["torch"]
#
# [tool.gradcase]
# format = 1
# title = "repeat_interleave of a large tensor under inference_mode is refused as an update in place"
# report = "https://github.com/pytorch/pytorch/issues/75595"
# library = "torch"
# mechanism = "inference-tensor"
#
# [tool.gradcase.full]
# needs = ["torch.inference_mode"]
# error = { type = "RuntimeError", match = "Inplace update to inference tensor outside InferenceMode", phase = "forward" }
# expect = [
#   { torch = "<1.9", repro = "n/a", fix = "n/a", reason = "inference_mode came with torch 1.9" },
#   { torch = "<1.10", device = "cpu", repro = "bug" },
# ]
# ///
"""Nothing here writes in place or leaves inference mode: the fault is torch 1.9's. Inference mode holds
for one thread only. A large CPU operation is shared among worker threads, which are not in that mode, and
torch refuses their writes to the operation's own result. A small tensor passes, and so does one thread.

Fix: upgrade to torch 1.10, or use `no_grad` instead. Cloning the input, as the message advises, does not
help, because the input is not the tensor that is written.
"""

import torch


def build(device, mode, repeat):
    torch.set_num_threads(2)
    rows = torch.randn(50_000, 8).to(device)

    def step():
        with mode():
            return repeat(rows)

    return {"step": step}


def each_row_twice(rows):
    return torch.repeat_interleave(rows, 2, dim=0)


def repro(device):
    return build(device, torch.inference_mode, each_row_twice)


def fix(device):
    return build(device, torch.no_grad, each_row_twice)


def reference(device):
    return build(device, torch.no_grad, lambda rows: torch.stack([rows, rows], dim=1).flatten(0, 1))


if __name__ == "__main__":
    for variant in (repro, fix):
        torch.manual_seed(0)
        try:
            print(variant.__name__, "gives", variant("cpu")["step"]().shape)
        except RuntimeError as error:
            print(variant.__name__, "fails:", error)
