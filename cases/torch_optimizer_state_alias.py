# /// script
# dependencies = ["torch"]
#
# [tool.gradcase]
# format = 1
# title = "An optimizer loaded from a live state_dict shares its momentum with the original"
# report = "https://github.com/pytorch/pytorch/issues/196083"
# library = "torch"
# mechanism = "aliasing"
#
# [tool.gradcase.full]
# silent = "values"
# expect = [{ torch = ">=2.1", repro = "bug" }]
# ///
"""`Optimizer.state_dict()` returns the optimizer's own tensors, and from torch 2.1 `load_state_dict` no
longer copies those whose device and dtype already fit. Two optimizers then update one momentum buffer in
place: stepping the second moves the idle one's momentum from 1 to 1.9, and nothing is raised. A state that
has been through `torch.save` is a copy, so checkpoints are not affected.

Fix: load `copy.deepcopy(optimizer.state_dict())`. A shallow `.copy()` still shares the tensors.
"""

import copy

import torch


def new_optimizer(device):
    weight = torch.zeros(2).to(device).requires_grad_()
    weight.sum().backward()
    return torch.optim.SGD([weight], lr=0.1, momentum=0.9)


def momentum(optimizer):
    return optimizer.state_dict()["state"][0]["momentum_buffer"]


def build(device, state_of):
    original, branch = new_optimizer(device), new_optimizer(device)

    def step():
        original.step()
        branch.load_state_dict(state_of(original))
        branch.step()
        return {"original": momentum(original), "branch": momentum(branch)}

    return {"step": step}


def repro(device):
    return build(device, lambda optimizer: optimizer.state_dict())


def fix(device):
    return build(device, lambda optimizer: copy.deepcopy(optimizer.state_dict()))


def reference(device):
    gradient = torch.ones(2).to(device)
    return {"step": lambda: {"original": gradient, "branch": 0.9 * gradient + gradient}}


if __name__ == "__main__":
    for variant in (repro, fix, reference):
        torch.manual_seed(0)
        print(variant.__name__, "leaves the momenta at", variant("cpu")["step"]())
