"""`lfilter` in torchaudio 0.7.2 first applies the numerator to the whole waveform. It then loops over the
samples of that result, and adds the feedback to each with `addmv_`. The loop calls `unbind`, whose views
autograd does not let you write to, so filtering a waveform that requires grad raises:

    RuntimeError: Output 0 of UnbindBackward is a view and is being modified inplace. This view is the output of a function that returns multiple views. Such functions do not allow the output views to be modified inplace. You should replace the inplace operation by an out-of-place one.

Fix: upgrade to torchaudio 0.9.0, whose compiled filter has its own backward. Do not stop at 0.8, which on the
CPU fills the output in compiled code that has none: https://github.com/pytorch/audio/issues/1517 reports
that no gradient arrives. The compiled filter fits one build of torch only, so the fix here computes each
sample out of place and stacks them. The bug is measured in torchaudio 0.4.0 to 0.7.2.

Upstream: in torchaudio 0.7.2, line 592 of torchaudio/functional.py starts the loop, and line 594 writes. The
upgrade is not proven here, because the compiled filter fits none of the pinned builds of torch.

This `lfilter` never calls torchaudio's compiled extension, so the extension is hidden. torchaudio 0.7.2 has
wheels only up to Python 3.9, and a later Python gets the Python files of such a wheel.
"""

# /// script
# requires-python = ">=3.8,<3.10"
# dependencies = ["torch==1.7.1", "numpy<1.24", "torchaudio==0.7.2"]
#
# [tool.gradcase]
# format = 1
# title = "torchaudio's lfilter adds its feedback in place to each sample that its loop yields"
# report = "https://github.com/pytorch/audio/issues/704"
# upstream_fix = "https://github.com/pytorch/audio/pull/1310"
# library = "torchaudio"
# kind = "defect"
# affects = "torchaudio.functional.lfilter"
# mechanism = "multi-output-view"
# share_imports = false
#
# [tool.gradcase.full]
# pypi = ["torchaudio==0.7.2"]
# python_part = ["torchaudio"]
# error = { type = "RuntimeError", match = "Output 0 of Unbind\\w* is a view and is being modified inplace", phase = "forward" }
# write = { file = "torchaudio/functional.py", line = 594, source = "o0.addmv_(windowed_output_signal, a_coeffs_flipped, alpha=-1)" }
# expect = [{ repro = "bug" }]
#
# [tool.gradcase.minimal]
# error = { type = "RuntimeError", match = "Output 0 of Unbind\\w* is a view and is being modified inplace", phase = "forward" }
# write = { source = "sample -= feedback" }
# expect = [{ repro = "bug" }]
# ///

import importlib.metadata
import importlib.util
import pathlib
import sys
import unittest

import torch
from torch.nn import functional


def second_order_filter(waveform, denominator, numerator, fixed):
    """The first coefficient of the denominator is 1."""
    driven = functional.pad(waveform, [2, 0]).unfold(1, 3, 1) @ numerator.flip(0)
    outputs = [torch.zeros_like(waveform[:, 0])] * 2
    for sample in driven.t():
        feedback = denominator[1] * outputs[-1] + denominator[2] * outputs[-2]
        if fixed:
            sample = sample - feedback
        else:
            sample -= feedback
        outputs.append(sample)
    return torch.stack(outputs[2:], dim=1).clamp(-1, 1)


def train(device, apply_filter):
    waveform = (torch.rand(2, 8) - 0.5).to(device).requires_grad_()
    denominator = torch.tensor([1.0, -0.5, 0.25]).to(device)
    numerator = torch.tensor([0.2, 0.4, 0.1]).to(device)

    def step():
        loss = apply_filter(waveform, denominator, numerator).square().sum()
        loss.backward()
        return loss

    return {"step": step}


def repro(device):
    if [int(part) for part in importlib.metadata.version("torchaudio").split(".")[:2]] >= [0, 8]:
        folder = pathlib.Path(importlib.util.find_spec("torchaudio").origin).parent
        if not any(folder.rglob("*torchaudio*.so")):
            raise unittest.SkipTest(
                "from torchaudio 0.8 the filter is compiled, and this copy has only Python files"
            )
    elif "torchaudio" not in sys.modules:
        sys.modules["torchaudio._torchaudio"] = None
    from torchaudio.functional import lfilter

    return train(device, lfilter)


def fix(device):
    return train(device, lambda *tensors: second_order_filter(*tensors, fixed=True))


def minimal_repro(device):
    return train(device, lambda *tensors: second_order_filter(*tensors, fixed=False))


minimal_fix = fix


if __name__ == "__main__":
    build = repro
    if not importlib.util.find_spec("torchaudio"):
        print("The full level needs torchaudio 0.7.2. This is the minimal level.")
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
