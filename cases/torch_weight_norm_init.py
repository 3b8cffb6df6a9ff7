"""`weight_norm` replaces a layer's weight by two parameters, `weight_g` and `weight_v`. What remains under the
name `weight` is a result, computed anew from those two before each forward. `weight.data.normal_(0, 0.01)`
writes to that result, so the first forward discards it. Nothing is raised, and `layer.weight` even shows the
new values until then, but the model starts from torch's default initialisation. The newer
`parametrizations.weight_norm` loses the write too. TCN has the same report:
https://github.com/locuslab/TCN/issues/1

Fix: initialise the layer first, and apply `weight_norm` afterwards.

Upstream: in torch 2.10.0, line 78 of torch/nn/utils/weight_norm.py replaces `weight` before each forward. That
is how it works, so the change belongs in your model.
"""

# /// script
# requires-python = ">=3.10,<3.13"
# dependencies = ["torch==2.10.0", "numpy"]
#
# [tool.gradcase]
# format = 1
# title = "Initialising a layer's weight after weight_norm has no effect, as in HiFi-GAN and TCN"
# report = "https://github.com/jik876/hifi-gan/issues/145"
# library = "torch"
# kind = "misuse"
# affects = "torch.nn.utils.weight_norm"
# mechanism = "lost-write"
#
# [tool.gradcase.full]
# silent = "values"
# write = { source = "conv.weight.data.normal_(0, 0.01)" }
# expect = [{ repro = "bug" }]
# ///

import torch
from torch import nn
from torch.nn.utils import weight_norm


def build(device, fixed):
    conv = nn.Conv1d(2, 3, 3)
    if fixed:
        conv.weight.data.normal_(0, 0.01)
        conv = weight_norm(conv)
    else:
        conv = weight_norm(conv)
        conv.weight.data.normal_(0, 0.01)  # writes to a computed tensor
    conv.to(device)
    x = torch.randn(2, 2, 6).to(device)

    def step():
        y = conv(x)
        y.square().sum().backward()
        return y

    return {"step": step, "leaves": [conv.weight_g, conv.weight_v, conv.bias]}


def repro(device):
    return build(device, fixed=False)


def fix(device):
    return build(device, fixed=True)


def reference(device):
    bias = nn.Conv1d(2, 3, 3).bias
    start = torch.empty(3, 2, 3).normal_(0, 0.01)
    conv = nn.Module()
    conv.bias = bias
    conv.weight_g = nn.Parameter(row_norms(start))
    conv.weight_v = nn.Parameter(start)
    conv.to(device)
    x = torch.randn(2, 2, 6).to(device)

    def step():
        y = nn.functional.conv1d(x, conv.weight_g * conv.weight_v / row_norms(conv.weight_v), conv.bias)
        y.square().sum().backward()
        return y

    return {"step": step, "leaves": [conv.weight_g, conv.weight_v, conv.bias]}


def row_norms(weight):
    return weight.square().sum(dim=(1, 2), keepdim=True).sqrt()


def first_result(side):
    torch.manual_seed(0)
    return side("cpu")["step"]()


if __name__ == "__main__":
    found, right = first_result(repro), first_result(reference)
    if torch.allclose(found, right, atol=1e-6):
        print(f"torch {torch.__version__}: this release does not have the bug")
    else:
        print(
            f"torch {torch.__version__}: reproduced: the output is off by {(found - right).norm() / right.norm():.0%}"
        )
