"""With `assign=True`, `load_state_dict` wraps each entry of the state in a new Parameter. An embedding that was
tied to the output layer thus becomes two parameters, which still share one memory. Each collects only its own
part of the gradient and gets its own optimizer state, and each step writes to that memory twice. Nothing is
raised, and the first loss is right. Adam's first step moves a shared element by twice the learning rate where
the two parts agree in sign, and not at all where they differ.

Fix: tie the weights again after loading, before the optimizer is made.

Upstream: in torch 2.10.0, lines 2486 and 2491 of torch/nn/modules/module.py make and set one Parameter for
each name. Names that shared a Parameter before the load have to share one after it.
"""

# /// script
# requires-python = ">=3.10,<3.13"
# dependencies = ["torch==2.10.0", "numpy"]
#
# [tool.gradcase]
# format = 1
# title = "load_state_dict(assign=True) splits a tied weight into two parameters, and Adam updates their memory twice"
# report = "https://github.com/pytorch/pytorch/issues/188346"
# library = "torch"
# kind = "defect"
# affects = "torch.nn.Module.load_state_dict"
# mechanism = "repeated-update"
# patch = [{ file = "torch/nn/modules/module.py", old = "        load(self, state_dict)\n", new = "        tied = list(self.named_parameters(remove_duplicate=False)) if assign else []\n        load(self, state_dict)\n        loaded: dict[Parameter, Parameter] = {}\n        for path, before in reversed(tied):\n            owner, _, attribute = path.rpartition(\".\")\n            kept = loaded.setdefault(before, self.get_parameter(path))\n            setattr(self.get_submodule(owner), attribute, kept)\n" }]
#
# [tool.gradcase.full]
# silent = "values"
# write = { source = "optimizer.step()" }
# expect = [
#   { torch = "<2.1", repro = "n/a", fix = "n/a", reason = "load_state_dict has no assign before torch 2.1" },
#   { repro = "bug" },
# ]
# ///

import inspect
import unittest

import torch
from torch import nn


def tied_model(device):
    model = nn.Sequential(nn.Embedding(5, 3), nn.Linear(3, 5, bias=False)).to(device)
    model[1].weight = model[0].weight
    return model


def training(model, device):
    optimizer = torch.optim.Adam(model.parameters(), lr=0.1)
    tokens = torch.tensor([0, 3, 1, 4]).to(device)

    def step():
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(tokens[:-1]), tokens[1:]).backward()
        optimizer.step()
        return model[0].weight

    return {"step": step}


def build(device, fixed):
    if "assign" not in inspect.signature(nn.Module.load_state_dict).parameters:
        raise unittest.SkipTest("load_state_dict has no assign before torch 2.1")
    state = tied_model(device).state_dict()
    model = tied_model(device)
    if fixed:
        model.load_state_dict(state, assign=True)
        model[1].weight = model[0].weight
    else:
        model.load_state_dict(state, assign=True)  # leaves two parameters on one memory
    return training(model, device)


def repro(device):
    return build(device, fixed=False)


def fix(device):
    return build(device, fixed=True)


def reference(device):
    return training(tied_model(device), device)


def first_result(side):
    torch.manual_seed(0)
    return side("cpu")["step"]()


if __name__ == "__main__":
    try:
        found, right = first_result(repro), first_result(reference)
    except unittest.SkipTest as reason:
        print(f"torch {torch.__version__}: cannot run here: {reason}")
        raise SystemExit from None
    if torch.allclose(found, right, atol=1e-6):
        print(f"torch {torch.__version__}: this release does not have the bug")
    else:
        print(
            f"torch {torch.__version__}: reproduced: the tied weight is off by up to {(found - right).abs().max():.2f}"
        )
