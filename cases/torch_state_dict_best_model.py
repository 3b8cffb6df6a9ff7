"""`state_dict()` returns tensors that share their memory with the model's, and the optimizer updates that memory
in place. A state that is kept as the best so far therefore changes with every later step, and loading it at
the end does nothing. Nothing is raised: here the model ends with its last weight, -1.5, instead of its best,
0.5. One of PyTorch's own tutorials did this, and an option to copy has been asked for:
https://github.com/pytorch/pytorch/issues/34765

Fix: keep `copy.deepcopy(model.state_dict())`, or save the state to a file. The dictionary's own `.copy()` still
shares the tensors.

Upstream: in torch 2.10.0, line 2158 of torch/nn/modules/module.py only detaches each parameter. That is on
purpose, so the change belongs in your training loop.
"""

# /// script
# requires-python = ">=3.10,<3.13"
# dependencies = ["torch==2.10.0", "numpy"]
#
# [tool.gradcase]
# format = 1
# title = "The best weights, kept with model.state_dict(), follow the training and end as the last weights"
# report = "https://github.com/pytorch/tutorials/pull/188"
# library = "torch"
# kind = "misuse"
# affects = "torch.nn.Module.state_dict"
# mechanism = "aliasing"
#
# [tool.gradcase.full]
# silent = "values"
# write = { source = "optimizer.step()" }
# expect = [{ repro = "bug" }]
# ///

import copy
import math

import torch
from torch import nn

LEARNING_RATES = 0.25, 2.0  # the second overshoots


def model_and_input(device):
    model = nn.Linear(1, 1, bias=False).to(device)
    nn.init.ones_(model.weight)
    return model, torch.ones(1, 1).to(device)


def train_and_validate(model, x, learning_rate):
    optimizer = torch.optim.SGD(model.parameters(), lr=learning_rate)
    optimizer.zero_grad()
    model(x).square().sum().backward()
    optimizer.step()
    return model(x).square().item()


def build(device, fixed):
    model, x = model_and_input(device)

    def step():
        best_loss, best_state = math.inf, None
        for learning_rate in LEARNING_RATES:
            loss = train_and_validate(model, x, learning_rate)
            if loss < best_loss:
                best_loss = loss
                if fixed:
                    best_state = copy.deepcopy(model.state_dict())
                else:
                    best_state = model.state_dict()  # shares the model's memory
        model.load_state_dict(best_state)
        return model.weight

    return {"step": step}


def repro(device):
    return build(device, fixed=False)


def fix(device):
    return build(device, fixed=True)


def reference(device):
    model, x = model_and_input(device)

    def step():
        history = [(train_and_validate(model, x, rate), model.weight.item()) for rate in LEARNING_RATES]
        _, best_weight = min(history)
        return nn.init.constant_(model.weight, best_weight)

    return {"step": step}


if __name__ == "__main__":
    found, right = (side("cpu")["step"]() for side in (repro, reference))
    if torch.allclose(found, right, atol=1e-6):
        print(f"torch {torch.__version__}: this release does not have the bug")
    else:
        print(
            f"torch {torch.__version__}: reproduced: the restored weight is {found.item()}, not {right.item()}"
        )
