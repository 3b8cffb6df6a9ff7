"""To sample from the policy with vLLM, `GRPOTrainer` merges the LoRA adapter, takes the `state_dict()`,
unmerges, and loads that dictionary into vLLM. But the tensors of a `state_dict()` share the parameters'
memory, and peft unmerges by subtracting in place. Nothing is raised: vLLM receives the base weights, and
samples from a model that never learns.

The full level repeats the trainer's calls on the real peft. A plain layer stands in for vLLM.

Fix: upgrade to trl 0.15.1, which unmerges after loading. In your own code, use or clone a `state_dict()`
before the model changes.

Upstream: in trl 0.15.0, trl/trainer/grpo_trainer.py takes the dictionary on line 497, unmerges on line 498,
and loads on line 515. Move line 498 after line 515. This advice is proven only on the reduction, and not on
the project's own code.
"""

# /// script
# requires-python = ">=3.8,<3.12"
# dependencies = ["torch==2.0.1", "numpy<2", "peft==0.9.0", "transformers==4.30.2", "accelerate==0.21.0", "huggingface-hub==0.20.3"]
#
# [tool.gradcase]
# format = 1
# title = "GRPO in trl sends vLLM the base weights, because unmerging the adapter also changes the state_dict taken before"
# report = "https://github.com/huggingface/trl/pull/2873"
# upstream_fix = "https://github.com/huggingface/trl/pull/2873"
# library = "trl"
# kind = "defect"
# affects = "trl.GRPOTrainer"
# mechanism = "aliasing"
# code = "reduction"
#
# [tool.gradcase.full]
# pypi = ["peft==0.9.0", "transformers==4.30.2", "accelerate==0.21.0", "huggingface-hub==0.20.3"]
# without = ["tokenizers"]
# silent = "values"
# write = { file = "peft/tuners/lora/layer.py", line = 376, source = "weight.data -= delta_weight" }
# needs = ["torch.distributed.algorithms.join"]
# expect = [
#   { torch = "<1.10", repro = "n/a", fix = "n/a", reason = "accelerate imports torch.distributed.algorithms.join, which came in torch 1.10" },
#   { repro = "bug" },
# ]
#
# [tool.gradcase.minimal]
# silent = "values"
# write = { source = "self.weight.data -= self.update" }
# expect = [{ repro = "bug" }]
# ///

import importlib.util

import torch
from torch import nn


def serve(device, policy, weight_name, fixed):
    x = torch.randn(2, 3).to(device)

    def step():
        sampler = nn.Linear(3, 2, bias=False).to(device).requires_grad_(False)
        policy.merge_adapter()
        weights = policy.state_dict()
        if fixed:
            sampler.load_state_dict({"weight": weights[weight_name]})
            policy.unmerge_adapter()
        else:
            policy.unmerge_adapter()
            sampler.load_state_dict({"weight": weights[weight_name]})
        return {"sampler": sampler(x), "policy": policy(x)}

    return {"step": step}


def without_merging(device, policy):
    x = torch.randn(2, 3).to(device)
    return {"step": lambda: {"sampler": policy(x), "policy": policy(x)}}


def peft_policy(device):
    from peft import LoraConfig, get_peft_model

    config = LoraConfig(r=2, target_modules=["0"], init_lora_weights=False)
    return get_peft_model(nn.Sequential(nn.Linear(3, 2, bias=False)), config).to(device).requires_grad_(False)


def build(device, fixed):
    return serve(device, peft_policy(device), "base_model.model.0.base_layer.weight", fixed)


def repro(device):
    return build(device, fixed=False)


def fix(device):
    return build(device, fixed=True)


def reference(device):
    return without_merging(device, peft_policy(device))


class AdaptedLinear(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(2, 3), requires_grad=False)
        self.update = nn.Parameter(torch.randn(2, 3), requires_grad=False)

    def forward(self, x):
        return x @ self.weight.T + x @ self.update.T

    def merge_adapter(self):
        self.weight.data += self.update

    def unmerge_adapter(self):
        self.weight.data -= self.update


def minimal_repro(device):
    return serve(device, AdaptedLinear().to(device), "weight", fixed=False)


def minimal_fix(device):
    return serve(device, AdaptedLinear().to(device), "weight", fixed=True)


def minimal_reference(device):
    return without_merging(device, AdaptedLinear().to(device))


if __name__ == "__main__":
    sides = repro, reference
    if not importlib.util.find_spec("peft"):
        print("The full level needs peft 0.9.0, so the minimal level runs.")
        sides = minimal_repro, minimal_reference
    results = []
    for side in sides:
        torch.manual_seed(0)
        results.append(side("cpu")["step"]()["sampler"])
    found, right = results
    gap = (found - right).abs().max()
    if gap < 1e-5:
        print(f"torch {torch.__version__}: this release does not have the bug")
    else:
        print(f"torch {torch.__version__}: reproduced: the sampler's output is off by up to {gap:.2g}")
