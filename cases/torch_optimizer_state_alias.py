"""`Optimizer.state_dict()` returns the optimizer's own tensors, and from torch 2.1 `load_state_dict` no
longer copies those whose device and dtype already fit. Two optimizers then update one momentum buffer in
place. Nothing is raised: stepping the second moves the idle one's momentum from 1 to 1.9. A state that has
been through `torch.save` is a copy, so checkpoints are not affected.

Fix: load `copy.deepcopy(optimizer.state_dict())`. A shallow `.copy()` still shares the tensors.

Upstream: in torch 2.5.1, line 839 of torch/optim/optimizer.py makes only a shallow copy of the state, and
the `.to()` on line 753 returns the tensor itself where it already fits. Passing `copy=True` to that `.to()`
would end the sharing.
"""

# /// script
# requires-python = ">=3.10,<3.13"
# dependencies = ["torch==2.5.1", "numpy"]
#
# [tool.gradcase]
# format = 1
# title = "After load_state_dict from a live optimizer, two optimizers share one momentum buffer"
# report = "https://github.com/pytorch/pytorch/issues/196083"
# library = "torch"
# kind = "defect"
# affects = "torch.optim.Optimizer.load_state_dict"
# mechanism = "aliasing"
#
# [tool.gradcase.full]
# silent = "values"
# write = { source = "optimizer.step()" }
# expect = [{ torch = ">=2.1", repro = "bug" }]
# ///

import copy

import torch


def new_optimizer(device):
    weight = torch.zeros(2).to(device).requires_grad_()
    return weight, torch.optim.SGD([weight], lr=0.1, momentum=0.9)


def train_once(weight, optimizer):
    optimizer.zero_grad()
    weight.sum().backward()
    optimizer.step()


def build(device, fixed):
    (weight, original), (branch_weight, branch) = new_optimizer(device), new_optimizer(device)

    def step():
        train_once(weight, original)
        if fixed:
            branch.load_state_dict(copy.deepcopy(original.state_dict()))
        else:
            branch.load_state_dict(original.state_dict())
        train_once(branch_weight, branch)
        return original.state[weight]["momentum_buffer"], branch.state[branch_weight]["momentum_buffer"]

    return {"step": step}


def repro(device):
    return build(device, fixed=False)


def fix(device):
    return build(device, fixed=True)


def reference(device):
    (weight, original), (branch_weight, branch) = new_optimizer(device), new_optimizer(device)

    def step():
        train_once(weight, original)
        momentum = original.state[weight]["momentum_buffer"]
        branch.state[branch_weight]["momentum_buffer"] = momentum.clone()
        train_once(branch_weight, branch)
        return momentum, branch.state[branch_weight]["momentum_buffer"]

    return {"step": step}


if __name__ == "__main__":
    found, right = (side("cpu")["step"]()[0] for side in (repro, reference))
    if torch.equal(found, right):
        print(f"torch {torch.__version__}: this release does not have the bug")
    else:
        print(f"torch {torch.__version__}: reproduced: the idle optimizer's momentum is {found}, not {right}")
