"""`EMA` keeps a moving average of a model's parameters and buffers, and scales the difference of each pair in
place. BatchNorm's `num_batches_tracked` is an integer buffer, and an integer tensor cannot hold its product
with a fraction. The first updates only copy, so by default the error comes after 100 steps of training:

    RuntimeError: result type Float can't be cast to the desired output type Long

The same happens in any in-place average that loops over a `state_dict`, as in
https://github.com/YU1ut/MixMatch-pytorch/issues/27.

Fix: upgrade to ema-pytorch 0.0.7, which skips tensors that do not hold floats. Multiplying out of place and
copying the result back also stops the error, but truncates the average of the count. The bug is measured in
ema-pytorch 0.0.3 to 0.0.6; the case cannot run on the releases before.

Upstream: in ema-pytorch 0.0.6, the product is on line 129 of ema_pytorch/ema_pytorch.py.
"""

# /// script
# requires-python = ">=3.10,<3.13"
# dependencies = ["torch==2.5.1", "numpy", "ema-pytorch==0.0.6"]
#
# [tool.gradcase]
# format = 1
# title = "ema-pytorch averages every buffer in place, including BatchNorm's integer count of batches"
# report = "https://github.com/lucidrains/ema-pytorch/commit/784f744"
# upstream_fix = "https://github.com/lucidrains/ema-pytorch/commit/784f744"
# library = "ema-pytorch"
# kind = "defect"
# affects = "ema_pytorch.EMA"
# mechanism = "dtype"
#
# [tool.gradcase.full]
# pypi = ["ema-pytorch==0.0.6"]
# fix_pypi = ["ema-pytorch==0.0.7"]
# error = { type = "RuntimeError", match = "result type (Float|Double) can't be cast to the desired output type [Ll]ong", phase = "forward" }
# write = { file = "ema_pytorch/ema_pytorch.py", line = 129, source = "difference.mul_(1.0 - current_decay)" }
# expect = [{ repro = "bug" }]
#
# [tool.gradcase.minimal]
# error = { type = "RuntimeError", match = "result type (Float|Double) can't be cast to the desired output type [Ll]ong", phase = "forward" }
# write = { source = "(old - new).mul_(1 - DECAY)" }
# expect = [{ repro = "bug" }]
# ///

import copy
import importlib.util

import torch
from torch import nn

DECAY = 0.25


def new_model(device):
    return nn.Sequential(nn.Linear(2, 3), nn.BatchNorm1d(3), nn.Tanh()).to(device)


def train(device, model, average, update_average):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    x = torch.randn(4, 2).to(device)

    def step():
        optimizer.zero_grad()
        (model(x) - 1).square().mean().backward()
        optimizer.step()
        update_average()
        return {name: each.clone() for name, each in average.state_dict().items() if each.is_floating_point()}

    return {"step": step}


def repro(device):
    from ema_pytorch import EMA

    model = new_model(device)
    ema = EMA(model, beta=DECAY).to(device)
    ema.step += 200  # past the warm-up, in which an update is a copy
    return train(device, model, ema.ema_model, lambda: ema.update_moving_average(ema.ema_model, model))


def reference(device):
    model = new_model(device)
    average = copy.deepcopy(model).requires_grad_(False)

    def update_average():
        old, new = average.state_dict(), model.state_dict()
        mixed = {name: DECAY * old[name] + (1 - DECAY) * new[name] for name in old}
        average.load_state_dict({**mixed, "1.num_batches_tracked": old["1.num_batches_tracked"]})

    return train(device, model, average, update_average)


def build_minimal(device, fixed):
    model = new_model(device)
    average = copy.deepcopy(model).requires_grad_(False)

    def update_average():
        pairs = zip(average.state_dict().values(), model.state_dict().values())
        if fixed:
            pairs = [(old, new) for old, new in pairs if old.is_floating_point()]
        for old, new in pairs:
            old.sub_((old - new).mul_(1 - DECAY))

    return train(device, model, average, update_average)


def minimal_repro(device):
    return build_minimal(device, fixed=False)


def minimal_fix(device):
    return build_minimal(device, fixed=True)


minimal_reference = reference


if __name__ == "__main__":
    build_case = repro
    if not importlib.util.find_spec("ema_pytorch"):
        print("The full level needs ema-pytorch 0.0.6, so the minimal level runs.")
        build_case = minimal_repro
    torch.manual_seed(0)
    try:
        build_case("cpu")["step"]()
        print(f"torch {torch.__version__}: this release does not have the bug")
    except (ImportError, AttributeError) as error:
        print(f"torch {torch.__version__}: cannot run here: {error}")
    except RuntimeError as error:
        if "can't be cast to the desired output type" not in str(error):
            raise
        print(f"torch {torch.__version__}: reproduced: {error}")
