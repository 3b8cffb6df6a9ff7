"""For mixed precision (AMP), autocast makes a low-precision copy of each float32 weight, and keeps it until the
outermost block ends. A copy that was made under `no_grad` has no history, and a later forward with grad enabled
reuses it. So a model that first runs a layer without gradients, as when it recycles its own output, never trains
that layer. Nothing is raised as long as some other layer needs a gradient. Autocast leaves float64 alone, so it
is the `check` that shows this bug and its fix. It was also reported in:
https://github.com/pytorch/pytorch/issues/65766
https://github.com/pytorch/pytorch/issues/105211

Fix: upgrade to torch 2.11, or call `torch.clear_autocast_cache()` after the part under `no_grad`. The bug is
measured in torch 1.10.2 to 2.10.0.

Upstream: `cached_cast` in aten/src/ATen/autocast_mode.cpp keeps a copy whatever the grad mode. It has to make
the copy that it keeps with grad enabled.
"""

# /// script
# requires-python = ">=3.10,<3.13"
# dependencies = ["torch==2.10.0", "numpy"]
#
# [tool.gradcase]
# format = 1
# title = "After a forward under no_grad, autocast reuses its cached weights, and the layer gets no gradient"
# report = "https://github.com/pytorch/pytorch/issues/112583"
# upstream_fix = "https://github.com/pytorch/pytorch/pull/165068"
# library = "torch"
# kind = "defect"
# affects = "torch.autocast"
# mechanism = "inference-tensor"
#
# [tool.gradcase.full]
# needs = ["torch.autocast"]
# silent = "check"
# write = { source = "draft = trunk(x)" }
# expect = [
#   { torch = "<1.10", repro = "n/a", fix = "n/a", reason = "torch.autocast came with torch 1.10" },
#   { torch = "<2.11", repro = "bug" },
# ]
# ///

import torch
from torch import nn


def layers_and_input(device):
    trunk, head = nn.Linear(1, 1, bias=False).to(device), nn.Linear(1, 1, bias=False).to(device)
    nn.init.constant_(trunk.weight, 0.5)
    nn.init.constant_(head.weight, 3.0)
    return trunk, head, torch.tensor([[4.0]]).to(device)


def build(device, fixed):
    trunk, head, x = layers_and_input(device)

    def step():
        with torch.autocast(x.device.type):
            with torch.no_grad():
                draft = trunk(x)  # caches a copy of the weight that has no history
            if fixed:
                torch.clear_autocast_cache()
            loss = head(trunk(draft)).sum()
        loss.backward()
        return loss

    def check():  # these numbers are exact in any precision
        for layer, slope in (trunk, 6), (head, 1):
            assert layer.weight.grad is not None
            assert layer.weight.grad.item() == slope

    return {"step": step, "check": check}


def repro(device):
    return build(device, fixed=False)


def fix(device):
    return build(device, fixed=True)


def reference(device):
    trunk, head, x = layers_and_input(device)

    def step():
        loss = (head.weight * trunk.weight * trunk.weight.detach() * x).sum()
        loss.backward()
        return loss

    return {"step": step}


if __name__ == "__main__":
    if not hasattr(torch, "autocast"):
        print(f"torch {torch.__version__}: cannot run here: torch.autocast came with torch 1.10")
        raise SystemExit
    program = repro("cpu")
    program["step"]()
    try:
        program["check"]()
        print(f"torch {torch.__version__}: this release does not have the bug")
    except AssertionError:
        print(f"torch {torch.__version__}: reproduced: the trunk does not get its gradient")
