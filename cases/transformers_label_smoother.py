"""Labels of -100 mark the positions to ignore, such as padding. `LabelSmoother` cannot gather at -100, so it
notes those positions and clamps the labels to 0, in the caller's tensor. Nothing is raised, and the loss is
right. But the `Trainer` then hands the same labels to `compute_metrics`, where every ignored position counts
as class 0. A second loss on that batch counts them too.

Fix: upgrade to transformers 4.11.0, which clamps out of place. The bug is measured in transformers 4.3.0 to
4.10.3; the case cannot run on the releases before.

Upstream: in transformers 4.5.1, the write is `labels.clamp_min_(0)` on line 422 of
transformers/trainer_pt_utils.py. The `unsqueeze` before it gives only a view. Assign `labels.clamp(min=0)`
instead.
"""

# /// script
# requires-python = ">=3.8,<3.10"
# dependencies = ["torch==1.10.2", "transformers==4.5.1", "packaging<22", "numpy<2", "setuptools<70"]
#
# [tool.gradcase]
# format = 1
# title = "Label smoothing in the Trainer of transformers turns the caller's ignored labels into class 0"
# report = "https://github.com/huggingface/transformers/pull/13464"
# upstream_fix = "https://github.com/huggingface/transformers/pull/13464"
# library = "transformers"
# kind = "defect"
# affects = "transformers.trainer_pt_utils.LabelSmoother"
# mechanism = "aliasing"
#
# [tool.gradcase.full]
# pypi = ["transformers==4.5.1"]
# fix_pypi = ["transformers==4.11.0", "huggingface-hub==0.16.4"]
# without = ["tokenizers"]
# silent = "values"
# write = { file = "transformers/trainer_pt_utils.py", line = 422, source = "labels.clamp_min_(0)" }
# expect = [{ repro = "bug" }]
#
# [tool.gradcase.minimal]
# silent = "values"
# write = { source = "index.clamp_(min=0)" }
# expect = [{ repro = "bug" }]
# ///

import importlib.util

import torch

IGNORED = -100
SMOOTHING = 0.1


def train(device, criterion):
    logits = torch.randn(4, 5).to(device).requires_grad_()
    labels = torch.tensor([3, 1, IGNORED, IGNORED]).to(device)

    def step():
        loss = criterion(logits, labels)
        loss.backward()
        return {"loss": loss, "labels": labels}

    return {"step": step}


def repro(device):
    from transformers.trainer_pt_utils import LabelSmoother

    smoother = LabelSmoother(epsilon=SMOOTHING)
    return train(device, lambda logits, labels: smoother({"logits": logits}, labels))


def soft_cross_entropy(logits, labels):
    counted = labels != IGNORED
    classes = logits.shape[1]
    one_hot = torch.eye(classes).to(logits.device)[labels[counted]]
    targets = (1 - SMOOTHING) * one_hot + SMOOTHING / classes
    return -(targets * logits[counted].log_softmax(dim=1)).sum(dim=1).mean()


def reference(device):
    return train(device, soft_cross_entropy)


def smoothed_loss(logits, labels, fixed):
    counted = labels != IGNORED
    index = labels.unsqueeze(1)
    if fixed:
        index = index.clamp(min=0)
    else:
        index.clamp_(min=0)
    surprise = -logits.log_softmax(dim=1)
    losses = (1 - SMOOTHING) * surprise.gather(1, index).squeeze(1) + SMOOTHING * surprise.mean(dim=1)
    return losses[counted].mean()


def minimal_repro(device):
    return train(device, lambda logits, labels: smoothed_loss(logits, labels, fixed=False))


def minimal_fix(device):
    return train(device, lambda logits, labels: smoothed_loss(logits, labels, fixed=True))


minimal_reference = reference


if __name__ == "__main__":
    sides = repro, reference
    if not importlib.util.find_spec("transformers"):
        print("The full level needs transformers 4.5.1, so the minimal level runs.")
        sides = minimal_repro, minimal_reference
    results = []
    for side in sides:
        torch.manual_seed(0)
        results.append(side("cpu")["step"]()["labels"])
    found, right = results
    if torch.equal(found, right):
        print(f"torch {torch.__version__}: this release does not have the bug")
    else:
        print(f"torch {torch.__version__}: reproduced: the labels are {found.tolist()}, not {right.tolist()}")
