"""With a number as its `nan_strategy`, `MeanMetric` replaces each NaN by that number and gives it the weight 1.
It has broadcast the weight to the shape of the values first, so a single weight for the batch is one memory
location, and the assignment changes it for every element. With the weight 4 for both batches, the mean of
(1, NaN, 3) and (8) comes out as 5.14 instead of 3.69. Nothing is raised, although torch may warn that a write
to an expanded tensor is deprecated. The NaN in the caller's own tensor is overwritten too.

Fix: pass one weight for each value, such as `torch.full_like(values, weight)`. The bug is measured in
torchmetrics 1.6.2 to 1.9.0; the case cannot run on the releases before.

Upstream: in torchmetrics 1.9.0, line 575 of `torchmetrics/aggregation.py` broadcasts the weight, and lines 104
and 105 write to the values and to the weight. Use `masked_fill` on both lines. No report of this was found.
"""

# /// script
# requires-python = ">=3.10,<3.13"
# dependencies = ["torch==2.7.1", "numpy", "torchmetrics==1.9.0"]
#
# [tool.gradcase]
# format = 1
# title = "When torchmetrics' MeanMetric replaces one NaN, it resets the weight of the whole batch to 1"
# library = "torchmetrics"
# kind = "defect"
# affects = "torchmetrics.MeanMetric"
# mechanism = "overlapping-memory"
# patch = [
#   { file = "torchmetrics/aggregation.py", old = "x[nans | nans_weight] = self.nan_strategy", new = "x = x.masked_fill(nans | nans_weight, self.nan_strategy)" },
#   { file = "torchmetrics/aggregation.py", old = "weight[nans | nans_weight] = 1", new = "weight = weight.masked_fill(nans | nans_weight, 1)" },
# ]
#
# [tool.gradcase.full]
# pypi = ["torchmetrics==1.9.0"]
# silent = "values"
# write = { file = "torchmetrics/aggregation.py", line = 105, source = "weight[nans | nans_weight] = 1" }
# expect = [{ repro = "bug" }]
#
# [tool.gradcase.minimal]
# silent = "values"
# write = { source = "weights[missing] = 1" }
# expect = [{ repro = "bug" }]
# ///

import importlib.util

import torch

BATCHES, WEIGHT = [[1.0, float("nan"), 3.0], [8.0]], 4.0


def batches(device):
    return [torch.tensor(batch).to(device) for batch in BATCHES]


def with_torchmetrics(device, fixed):
    from torchmetrics.aggregation import MeanMetric

    def step():
        metric = MeanMetric(nan_strategy=0.0).to(device)
        for values in batches(device):
            if fixed:
                metric.update(values, weight=torch.full_like(values, WEIGHT))
            else:
                metric.update(values, weight=WEIGHT)
        return metric.compute()

    return {"step": step}


def repro(device):
    return with_torchmetrics(device, fixed=False)


def fix(device):
    return with_torchmetrics(device, fixed=True)


def reference(device):
    mean = (WEIGHT * (1 + 3 + 8) + 1 * 0) / (WEIGHT * 3 + 1)
    return {"step": lambda: torch.tensor(mean).to(device)}


def weighted_mean(device, fixed):
    def step():
        total = count = 0
        for values in batches(device):
            weights = torch.tensor(WEIGHT).to(device).expand_as(values)
            missing = values.isnan()
            if fixed:
                weights = weights.masked_fill(missing, 1)
            else:
                weights[missing] = 1
            total = total + (values.masked_fill(missing, 0) * weights).sum()
            count = count + weights.sum()
        return total / count

    return {"step": step}


def minimal_repro(device):
    return weighted_mean(device, fixed=False)


def minimal_fix(device):
    return weighted_mean(device, fixed=True)


minimal_reference = reference


if __name__ == "__main__":
    build = repro
    if not importlib.util.find_spec("torchmetrics"):
        print("The full level needs torchmetrics 1.9.0. This is the minimal level.")
        build = minimal_repro
    found, right = (side("cpu")["step"]().item() for side in (build, reference))
    if abs(found - right) < 1e-5:
        print(f"torch {torch.__version__}: this release does not have the bug")
    else:
        print(f"torch {torch.__version__}: reproduced: the mean is {found:.2f}, not {right:.2f}")
