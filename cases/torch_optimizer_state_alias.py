"""`Optimizer.state_dict()` returns the optimizer's own tensors, and from torch 2.1 `load_state_dict` no
longer copies those whose device and dtype already fit. Two optimizers then update one momentum buffer in
place. Nothing is raised: stepping the second moves the idle one's momentum from 1 to 1.9. Adam's averages
and its count of steps are shared likewise. A state that has been through `torch.save` is a copy, so
checkpoints are not affected.

Fix: load `copy.deepcopy(optimizer.state_dict())`. A shallow `.copy()` still shares the tensors.

Upstream: in torch 2.16.0, lines 832 to 838 of torch/optim/optimizer.py return the loaded tensor itself where
it already fits. Each of them has to copy. `copy=True` on the calls of `.to()` is not enough, since line 834
returns Adam's count of steps without one.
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
# patch = [
#   { file = "torch/optim/optimizer.py", old = "value.to(dtype=torch.float32, device=param.device)\n            else:\n                return value\n", new = "value.to(dtype=torch.float32, device=param.device, copy=True)\n            else:\n                return value.clone()\n" },
#   { file = "torch/optim/optimizer.py", old = "value.to(dtype=param.dtype, device=param.device)\n            return value.to(device=param.device)", new = "value.to(dtype=param.dtype, device=param.device, copy=True)\n            return value.to(device=param.device, copy=True)" },
# ]
#
# [tool.gradcase.full]
# silent = "values"
# write = { source = "optimizer.step()" }
# expect = [{ torch = ">=2.1", repro = "bug" }]
# ///

import copy

import torch


def new_optimizer(device, is_adam):
    weight = torch.zeros(2).to(device).requires_grad_()
    if is_adam:
        return weight, torch.optim.Adam([weight], lr=0.1)
    return weight, torch.optim.SGD([weight], lr=0.1, momentum=0.9)


def train_once(weight, optimizer):
    optimizer.zero_grad()
    weight.sum().backward()
    optimizer.step()


def branching(device, hand_over):
    runs = [(*new_optimizer(device, is_adam), *new_optimizer(device, is_adam)) for is_adam in (False, True)]

    def step():
        states = []
        for weight, original, branch_weight, branch in runs:
            train_once(weight, original)
            hand_over(original, branch)
            train_once(branch_weight, branch)
            states += [*original.state[weight].values(), *branch.state[branch_weight].values()]
        return [torch.as_tensor(value).to(device) for value in states]

    return {"step": step}


def build(device, fixed):
    def hand_over(original, branch):
        if fixed:
            branch.load_state_dict(copy.deepcopy(original.state_dict()))
        else:
            branch.load_state_dict(original.state_dict())

    return branching(device, hand_over)


def repro(device):
    return build(device, fixed=False)


def fix(device):
    return build(device, fixed=True)


def reference(device):
    def hand_over(original, branch):
        (state,), (weight,) = original.state.values(), branch.param_groups[0]["params"]
        branch.state[weight] = copy.deepcopy(state)

    return branching(device, hand_over)


if __name__ == "__main__":
    found, right = (side("cpu")["step"]()[0] for side in (repro, reference))
    if torch.equal(found, right):
        print(f"torch {torch.__version__}: this release does not have the bug")
    else:
        print(f"torch {torch.__version__}: reproduced: the idle optimizer's momentum is {found}, not {right}")
