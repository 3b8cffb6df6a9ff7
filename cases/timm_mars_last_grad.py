"""MARS corrects each gradient by its difference from the previous one. timm's `Mars` remembers the previous
gradient by reference. `zero_grad(set_to_none=False)`, the default before torch 2.0, clears that same tensor,
and the next backward pass fills it. The difference is then always zero. Nothing is raised, and the model
trains as under AdamW with clipped gradients.

Fix: upgrade to timm 1.0.30, which copies the gradient. Before that release, call
`zero_grad(set_to_none=True)`. The bug is measured in timm 1.0.12 to 1.0.29.

Upstream: in timm 1.0.29, line 205 of timm/optim/mars.py stores the reference. Copy the gradient into
`state['last_grad']` instead.
"""

# /// script
# requires-python = ">=3.10,<3.13"
# dependencies = ["torch==2.5.1", "torchvision==0.20.1", "timm==1.0.29", "numpy"]
#
# [tool.gradcase]
# format = 1
# title = "timm's Mars optimizer keeps p.grad itself as the previous gradient, and zero_grad overwrites it"
# report = "https://github.com/huggingface/pytorch-image-models/pull/2786"
# upstream_fix = "https://github.com/huggingface/pytorch-image-models/pull/2786"
# library = "timm"
# kind = "defect"
# affects = "timm.optim.Mars"
# source_has = ["class Mars"]
# mechanism = "aliasing"
#
# [tool.gradcase.full]
# pypi = ["timm==1.0.29"]
# fix_pypi = ["timm==1.0.30"]
# without = ["huggingface-hub", "pyyaml", "safetensors"]
# needs = ["types.GenericAlias", "torch.fx.wrap", "torch.autocast"]
# silent = "values"
# write = { source = "optimizer.zero_grad(set_to_none=False)" }
# expect = [
#   { torch = "<1.12", repro = "n/a", fix = "n/a", reason = "timm 1.0.29 needs Python 3.9 and torch 1.10, which these releases do not have together" },
#   { repro = "bug" },
# ]
#
# [tool.gradcase.minimal]
# silent = "values"
# write = { source = "optimizer.zero_grad(set_to_none=False)" }
# expect = [{ repro = "bug" }]
# ///

import importlib.util

import torch

RATE, BETAS, GAMMA, EPS = 0.1, (0.9, 0.99), 0.025, 1e-8
TARGETS = [[0.3, -0.1], [-0.2, 0.2], [0.1, 0.3]]  # small enough that Mars clips no gradient


def new_weight(device):
    return (
        torch.zeros(1, 2).to(device).requires_grad_()
    )  # Mars corrects only parameters with two axes or more


def loss_of(weight, target):
    return (weight - weight.new_tensor(target)).square().sum() / 2


def train(device, make_optimizer):
    weight = new_weight(device)
    optimizer = make_optimizer([weight])

    def step():
        for target in TARGETS:
            optimizer.zero_grad(set_to_none=False)
            loss_of(weight, target).backward()
            optimizer.step()
        return weight

    return {"step": step}


def repro(device):
    from timm.optim import Mars

    return train(device, lambda weights: Mars(weights, lr=RATE, betas=BETAS, gamma=GAMMA, eps=EPS))


def reduce_variance(gradient, previous):
    if previous is None:
        return gradient.clone()
    return gradient + GAMMA * BETAS[0] / (1 - BETAS[0]) * (gradient - previous)


def reference(device):
    weight = new_weight(device)
    history = []  # lists of numbers, which no write to a tensor can reach

    def average(values, beta):
        ages = reversed(range(len(values)))
        return (
            sum(beta**age * value for age, value in zip(ages, values))
            * (1 - beta)
            / (1 - beta ** len(values))
        )

    def step():
        for target in TARGETS:
            weight.grad = None
            loss_of(weight, target).backward()
            history.append(weight.grad.tolist())
            gradients = weight.new_tensor(history)
            steps = torch.stack([reduce_variance(*pair) for pair in zip(gradients, [None, *gradients])])
            with torch.no_grad():
                weight.sub_(RATE * average(steps, BETAS[0]) / (average(steps**2, BETAS[1]).sqrt() + EPS))
        return weight

    return {"step": step}


class PlainMars(torch.optim.Optimizer):
    def __init__(self, weights, fixed):
        super().__init__(weights, {"lr": RATE})
        self.fixed = fixed

    @torch.no_grad()
    def step(self):
        for weight in self.param_groups[0]["params"]:
            state = self.state[weight]
            gradient = reduce_variance(weight.grad, state.get("last_grad"))
            state["step"] = state.get("step", 0) + 1
            state["exp_avg"] = BETAS[0] * state.get("exp_avg", 0) + (1 - BETAS[0]) * gradient
            state["exp_avg_sq"] = BETAS[1] * state.get("exp_avg_sq", 0) + (1 - BETAS[1]) * gradient**2
            mean = state["exp_avg"] / (1 - BETAS[0] ** state["step"])
            square = state["exp_avg_sq"] / (1 - BETAS[1] ** state["step"])
            weight -= RATE * mean / (square.sqrt() + EPS)
            if self.fixed:
                state["last_grad"] = weight.grad.clone()
            else:
                state["last_grad"] = weight.grad


def minimal_repro(device):
    return train(device, lambda weights: PlainMars(weights, fixed=False))


def minimal_fix(device):
    return train(device, lambda weights: PlainMars(weights, fixed=True))


minimal_reference = reference


if __name__ == "__main__":
    build = repro
    if not importlib.util.find_spec("timm"):
        print("The full level needs timm 1.0.29 and torchvision. This is the minimal level.")
        build = minimal_repro
    found, right = (side("cpu")["step"]().detach() for side in (build, reference))
    if torch.allclose(found, right):
        print(f"torch {torch.__version__}: this release does not have the bug")
    else:
        print(f"torch {torch.__version__}: reproduced: the weight is {found}, not {right}")
