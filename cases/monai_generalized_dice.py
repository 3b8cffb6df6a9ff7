"""`GeneralizedDiceLoss` weights each class by the inverse square of its volume in the target, and then loops
over the batch to replace infinite weights. The loop calls `unbind`, whose views autograd does not let you
write to. Fixed labels have no history, so they pass. With a target that requires grad, such as a second
network's prediction, the loss raises even if no weight is infinite:

    RuntimeError: Output 0 of UnbindBackward0 is a view and is being modified inplace. This view is the output of a function that returns multiple views. Such functions do not allow the output views to be modified inplace. You should replace the inplace operation by an out-of-place one.

Fix: upgrade to MONAI 0.8.1, and also override `w_func` to return a clone. The upgrade alone moves the error
to the backward pass: it drops the loop, but still assigns to the weights, which `reciprocal` has saved.
MONAI 1.6.2 has the same assignment. If the target needs no gradient, detach it instead. The bug is measured
in monai 0.1.0 to 1.6.2; the case cannot run on the releases before.

Upstream: in MONAI 0.8.0, the loop is on lines 352 to 355 of monai/losses/dice.py. In 0.8.1 the assignments
are on lines 353 and 356. Replace them with `masked_fill`.
"""

# /// script
# requires-python = ">=3.8,<3.10"
# dependencies = ["torch==1.10.2", "numpy<1.24", "setuptools<80", "monai==0.8.0"]
#
# [tool.gradcase]
# format = 1
# title = "MONAI's GeneralizedDiceLoss patches its class weights row by row, and fails if the target requires grad"
# report = "https://github.com/Project-MONAI/MONAI/issues/3618"
# upstream_fix = "https://github.com/Project-MONAI/MONAI/pull/3619"
# library = "monai"
# kind = "defect"
# affects = "monai.losses.GeneralizedDiceLoss"
# mechanism = "multi-output-view"
# patch = [
#   { file = "monai/losses/dice.py", old = "if self.batch:\n            w[infs] = 0.0\n", new = "w = w.masked_fill(infs, 0.0)\n        if self.batch:\n" },
#   { file = "monai/losses/dice.py", old = "            w[infs] = 0.0\n", new = "" },
# ]
#
# [tool.gradcase.full]
# pypi = ["monai==0.8.0"]
# fix_pypi = ["monai==0.8.1"]
# needs = ["torch.jit.interface", "importlib.machinery.FileFinder.find_module"]
# error = { type = "RuntimeError", match = "Output 0 of Unbind\\w* is a view and is being modified inplace", phase = "forward" }
# write = { file = "monai/losses/dice.py", line = 354, source = "b[infs] = 0.0" }
# expect = [
#   { torch = ">=2.10,<2.11", repro = "n/a", fix = "n/a", reason = "MONAI 0.8 imports itself with find_module, which this release's Python 3.12 lacks" },
#   { torch = ">=2.16", repro = "n/a", fix = "n/a", reason = "MONAI uses torch.jit.interface, which is gone" },
#   { repro = "bug" },
# ]
#
# [tool.gradcase.minimal]
# error = { type = "RuntimeError", match = "Output 0 of Unbind\\w* is a view and is being modified inplace", phase = "forward" }
# write = { source = "row[row.isinf()] = 0" }
# expect = [{ repro = "bug" }]
# ///

import importlib.util

import torch


def train(device, criterion):
    logits = torch.randn(2, 3, 4, 4).to(device).requires_grad_()
    target_logits = torch.randn(2, 3, 4, 4).to(device).requires_grad_()

    def step():
        loss = criterion(logits.softmax(dim=1), target_logits.softmax(dim=1))
        loss.backward()
        return loss

    return {"step": step}


def with_monai(device, fixed):
    from monai.losses import GeneralizedDiceLoss

    if fixed:

        class Loss(GeneralizedDiceLoss):
            def w_func(self, volumes):
                return super().w_func(volumes).clone()

        criterion = Loss()
    else:
        criterion = GeneralizedDiceLoss()
    return train(device, criterion)


def repro(device):
    return with_monai(device, fixed=False)


def fix(device):
    return with_monai(device, fixed=True)


def build_minimal(device, fixed):
    def dice_loss(prediction, target):
        weights = target.sum(dim=(2, 3)).pow(-2)
        if fixed:
            weights = weights.masked_fill(weights.isinf(), 0)
        else:
            for row in weights:
                row[row.isinf()] = 0
        overlap = (weights * (prediction * target).sum(dim=(2, 3))).sum()
        return 1 - 2 * overlap / (weights * (prediction + target).sum(dim=(2, 3))).sum()

    return train(device, dice_loss)


def minimal_repro(device):
    return build_minimal(device, fixed=False)


def minimal_fix(device):
    return build_minimal(device, fixed=True)


if __name__ == "__main__":
    build = repro
    if not importlib.util.find_spec("monai"):
        print("The full level needs MONAI 0.8.0. This is the minimal level.")
        build = minimal_repro
    torch.manual_seed(0)
    try:
        build("cpu")["step"]()
        print(f"torch {torch.__version__}: this release does not have the bug")
    except (ImportError, AttributeError) as error:
        print(f"torch {torch.__version__}: cannot run here: {error}")
    except RuntimeError as error:
        if "is a view and is being modified inplace" not in str(error):
            raise
        print(f"torch {torch.__version__}: reproduced: {error}")
