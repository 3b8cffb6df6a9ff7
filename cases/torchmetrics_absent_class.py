"""With `average="none"`, `Accuracy.compute` marks each class that it has not yet seen with -1 in the numerator.
That numerator is not a copy: it is the metric's own count of true positives. Later batches then count up from
-1, so a class that was absent at an earlier `compute` loses one hit, and its score can even be negative.
Nothing is raised. `Precision` and `Recall` have the same write.

Fix: upgrade to TorchMetrics 0.9.0, which marks a clone. Before that release, call `compute` only once between
resets. The bug is measured in torchmetrics 0.4.0 to 0.8.2.

Upstream: in TorchMetrics 0.8.2, line 181 of torchmetrics/functional/classification/accuracy.py names the
count `numerator`, and line 193 writes to it. Clone it on line 181.
"""

# /// script
# requires-python = ">=3.10,<3.13"
# dependencies = ["torch==2.5.1", "numpy", "setuptools<80", "torchmetrics==0.8.2"]
#
# [tool.gradcase]
# format = 1
# title = "TorchMetrics' per-class Accuracy marks an absent class by writing -1 into its own running count"
# report = "https://github.com/Lightning-AI/torchmetrics/issues/1045"
# upstream_fix = "https://github.com/Lightning-AI/torchmetrics/pull/1046"
# library = "torchmetrics"
# kind = "defect"
# affects = "torchmetrics.Accuracy"
# mechanism = "aliasing"
#
# [tool.gradcase.full]
# pypi = ["torchmetrics==0.8.2", "setuptools<80"]
# fix_pypi = ["torchmetrics==0.9.0", "setuptools<80"]
# silent = "values"
# write = { file = "torchmetrics/functional/classification/accuracy.py", line = 193, source = "numerator[meaningless_indeces, ...] = -1" }
# expect = [{ repro = "bug" }]
#
# [tool.gradcase.minimal]
# silent = "values"
# write = { source = "numerator[total == 0] = -1" }
# expect = [{ repro = "bug" }]
# ///

import importlib.util

import torch

# Predictions and labels. Class 2 appears only in the second batch.
BATCHES = [([0, 1, 1], [0, 0, 1]), ([2, 0, 1], [2, 2, 1])]


def evaluate(device, new_metric):
    batches = torch.tensor(BATCHES).to(device)

    def step():
        metric = new_metric()
        for predictions, labels in batches:
            metric.update(predictions, labels)
            scores = metric.compute()
        return scores

    return {"step": step}


def repro(device):
    import torchmetrics.classification as metrics

    accuracy = getattr(metrics, "MulticlassAccuracy", metrics.Accuracy)  # its name from 0.10
    run = evaluate(device, lambda: accuracy(num_classes=3, average="none").to(device))["step"]

    def step():
        # Before torch 1.12, this TorchMetrics raises under any other default dtype.
        default = torch.get_default_dtype()
        torch.set_default_dtype(torch.float32)
        try:
            return run()
        finally:
            torch.set_default_dtype(default)

    return {"step": step}


def reference(device):
    predictions, labels = torch.tensor(BATCHES).to(device).unbind(dim=1)
    members = [labels == label for label in range(3)]
    return {
        "step": lambda: torch.stack([(predictions == labels)[each].sum() / each.sum() for each in members])
    }


class ClassAccuracy:
    def __init__(self, fixed):
        self.fixed = fixed
        self.hits = self.misses = 0

    def update(self, predictions, labels):
        self.hits = self.hits + labels[predictions == labels].bincount(minlength=3)
        self.misses = self.misses + labels[predictions != labels].bincount(minlength=3)

    def compute(self):
        total = self.hits + self.misses
        if self.fixed:
            numerator = self.hits.clone()
        else:
            numerator = self.hits
        numerator[total == 0] = -1
        return numerator / total.clamp(min=1)


def minimal_repro(device):
    return evaluate(device, lambda: ClassAccuracy(fixed=False))


def minimal_fix(device):
    return evaluate(device, lambda: ClassAccuracy(fixed=True))


minimal_reference = reference


if __name__ == "__main__":
    build = repro
    if not importlib.util.find_spec("torchmetrics"):
        print("The full level needs TorchMetrics 0.8.2. This is the minimal level.")
        build = minimal_repro
    try:
        found = build("cpu")["step"]()
    except (ImportError, AttributeError) as error:
        print(f"torch {torch.__version__}: cannot run here: {error}")
    else:
        right = reference("cpu")["step"]()
        if torch.allclose(found, right):
            print(f"torch {torch.__version__}: this release does not have the bug")
        else:
            print(
                f"torch {torch.__version__}: reproduced: the scores are {found.tolist()}, not {right.tolist()}"
            )
