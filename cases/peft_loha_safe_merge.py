"""`safe_merge=True` is meant to merge an adapter into a copy of the base weight, and to refuse it if the
result is not finite. For LoHa and LoKr, the supposed copy is `weight.data`, which shares the weight's memory.
The adapter is refused with the usual `ValueError`, but the base model already holds its NaNs, and nothing
says so. A program that catches the error and goes on without the adapter computes NaN.

Fix: upgrade to peft 0.9.0, which merges these adapters into a clone. The bug is measured in peft 0.7.0 to
0.8.2; the case cannot run on the releases before.

Upstream: in peft 0.8.2, `LycorisLayer.merge` takes `weight.data` on line 134 of peft/tuners/lycoris_utils.py,
and adds to it on line 135. Clone it on line 134.
"""

# /// script
# requires-python = ">=3.8,<3.12"
# dependencies = ["torch==2.0.1", "numpy<2", "peft==0.8.2", "transformers==4.30.2", "accelerate==0.21.0", "huggingface-hub==0.20.3"]
#
# [tool.gradcase]
# format = 1
# title = "safe_merge in peft refuses a broken LoHa adapter only after adding it to the base weight"
# report = "https://github.com/huggingface/peft/pull/1505"
# upstream_fix = "https://github.com/huggingface/peft/pull/1505"
# library = "peft"
# kind = "defect"
# affects = "peft.LoHaModel.merge_and_unload"
# source_has = ["LoHaConfig", "safe_merge"]
# mechanism = "aliasing"
#
# [tool.gradcase.full]
# pypi = ["peft==0.8.2", "transformers==4.30.2", "accelerate==0.21.0", "huggingface-hub==0.20.3"]
# fix_pypi = ["peft==0.9.0", "transformers==4.30.2", "accelerate==0.21.0", "huggingface-hub==0.20.3"]
# without = ["tokenizers"]
# silent = "values"
# write = { file = "peft/tuners/lycoris_utils.py", line = 135, source = "orig_weights += self.get_delta_weight(active_adapter)" }
# needs = ["torch.distributed.algorithms.join"]
# expect = [
#   { torch = "<1.10", repro = "n/a", fix = "n/a", reason = "accelerate imports torch.distributed.algorithms.join, which came in torch 1.10" },
#   { repro = "bug" },
# ]
#
# [tool.gradcase.minimal]
# silent = "values"
# write = { source = "merged += update" }
# expect = [{ repro = "bug" }]
# ///

import contextlib
import copy
import importlib.util

import torch
from torch import nn


def base_and_input(device):
    return nn.Sequential(nn.Linear(3, 2)).to(device).requires_grad_(False), torch.randn(1, 3).to(device)


def repro(device):
    from peft import LoHaConfig, get_peft_model

    base, x = base_and_input(device)

    def step():
        model = get_peft_model(copy.deepcopy(base), LoHaConfig(r=2, target_modules=["0"]))
        for name, parameter in model.named_parameters():
            if "hada" in name:
                nn.init.constant_(parameter, float("nan"))
        with contextlib.suppress(ValueError):
            model.merge_and_unload(safe_merge=True)
        return {"output": model.unload()(x)}

    return {"step": step}


def reference(device):
    base, x = base_and_input(device)
    return {"step": lambda: {"output": base(x)}}


def merge_if_finite(layer, update, fixed):
    if fixed:
        merged = layer.weight.data.clone()
    else:
        merged = layer.weight.data
    merged += update
    if not merged.isfinite().all():
        raise ValueError("the merged weight is not finite")
    layer.weight.data = merged


def build_minimal(device, fixed):
    base, x = base_and_input(device)

    def step():
        model = copy.deepcopy(base)
        with contextlib.suppress(ValueError):
            merge_if_finite(model[0], torch.full_like(model[0].weight, float("nan")), fixed)
        return {"output": model(x)}

    return {"step": step}


def minimal_repro(device):
    return build_minimal(device, fixed=False)


def minimal_fix(device):
    return build_minimal(device, fixed=True)


minimal_reference = reference


if __name__ == "__main__":
    sides = repro, reference
    if not importlib.util.find_spec("peft"):
        print("The full level needs peft 0.8.2, so the minimal level runs.")
        sides = minimal_repro, minimal_reference
    results = []
    for side in sides:
        torch.manual_seed(0)
        results.append(side("cpu")["step"]()["output"])
    found, right = results
    if torch.allclose(found, right, atol=1e-5):
        print(f"torch {torch.__version__}: this release does not have the bug")
    else:
        print(f"torch {torch.__version__}: reproduced: without the adapter, the output is {found.tolist()}")
