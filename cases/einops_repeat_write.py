# /// script
# dependencies = ["torch", "einops==0.4.1"]
#
# [tool.gradcase]
# format = 1
# title = "A write to one element of einops.repeat's result changes every copy"
# report = "https://github.com/arogozhnikov/einops/issues/202"
# library = "einops"
# mechanism = "overlapping-memory"
#
# [tool.gradcase.full]
# pypi = ["einops==0.4.1"]
# silent = "values"
# expect = [{ repro = "bug" }]
#
# [tool.gradcase.minimal]
# silent = "values"
# expect = [{ repro = "bug" }]
# ///
"""From einops 0.4.0, `repeat` along a new axis is `Tensor.expand` rather than `Tensor.repeat`: all the
copies are one piece of memory, the input's. torch refuses a write to the whole of such a tensor, but one
element does not overlap itself, so that write passes, and shows in every copy and in the input. Upstream
intends this, to save memory.

Fix: call `.clone()` on the result before writing to it. Cloning the input protects only the input.
"""

import torch


def build(device, three_copies):
    row = torch.tensor([1.0, 2.0]).to(device)

    def step():
        rows = three_copies(row)
        rows[0, 0] += 10
        return {"rows": rows, "input": row}

    return {"step": step}


def repro(device):
    from einops import repeat

    return build(device, lambda row: repeat(row, "width -> copies width", copies=3))


def fix(device):
    from einops import repeat

    return build(device, lambda row: repeat(row, "width -> copies width", copies=3).clone())


def reference(device):
    return build(device, lambda row: torch.stack([row, row, row]))


def minimal_repro(device):
    return build(device, lambda row: row.expand(3, -1))


def minimal_fix(device):
    return build(device, lambda row: row.expand(3, -1).clone())


minimal_reference = reference


if __name__ == "__main__":
    for variant in (repro, fix, minimal_repro, minimal_fix):
        torch.manual_seed(0)
        print(variant.__name__, "gives", variant("cpu")["step"]())
