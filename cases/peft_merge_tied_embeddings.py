"""With `tie_word_embeddings=True`, a model's `lm_head` and its input embedding have one weight. An adapter on
`lm_head` acts only on the output, until `merge_and_unload()` adds its update to that weight. From then on it
changes the embeddings too. Nothing is raised, and the merged model gives other logits than the one that was
trained.

Fix: give `lm_head` a copy of the weight before adding the adapter, and set `tie_word_embeddings=False` so
that the two stay apart when the model is saved and loaded. From 0.13.0, peft warns about an adapter on a tied
layer. The bug is measured in peft 0.4.0 to 0.22.0; the case cannot run on the releases before.

Upstream: in peft 0.9.0, `Linear.merge` writes on line 348 of peft/tuners/lora/layer.py. Assigning a new
tensor to `weight.data` does not help, since both layers hold the same parameter. Give a tied layer a
parameter of its own before the merge, which in 0.22.0 is on line 757 of peft/tuners/tuners_utils.py. The
warning came in https://github.com/huggingface/peft/pull/2025.
"""

# /// script
# requires-python = ">=3.8,<3.12"
# dependencies = ["torch==2.0.1", "numpy<2", "peft==0.9.0", "transformers==4.30.2", "accelerate==0.21.0", "huggingface-hub==0.20.3"]
#
# [tool.gradcase]
# format = 1
# title = "Merging a LoRA adapter into a tied lm_head in peft also changes the input embeddings"
# report = "https://github.com/huggingface/peft/issues/2018"
# library = "peft"
# kind = "defect"
# affects = "peft.LoraModel.merge_and_unload"
# mechanism = "aliasing"
# patch = [{ file = "peft/tuners/tuners_utils.py", old = "                    if merge:\n                        target.merge(", new = "                    if merge:\n                        layer = target.get_base_layer()\n                        weight = getattr(layer, \"weight\", None)\n                        if sum(weight is p for _, p in self.model.named_parameters(remove_duplicate=False)) > 1:\n                            layer.weight = nn.Parameter(weight.detach().clone(), weight.requires_grad)\n                        target.merge(" }]
#
# [tool.gradcase.full]
# pypi = ["peft==0.9.0", "transformers==4.30.2", "accelerate==0.21.0", "huggingface-hub==0.20.3"]
# without = ["tokenizers"]
# silent = "values"
# write = { file = "peft/tuners/lora/layer.py", line = 348, source = "base_layer.weight.data += delta_weight" }
# needs = ["torch.distributed.algorithms.join"]
# expect = [
#   { torch = "<1.10", repro = "n/a", fix = "n/a", reason = "accelerate imports torch.distributed.algorithms.join, which came in torch 1.10" },
#   { repro = "bug" },
# ]
#
# [tool.gradcase.minimal]
# silent = "values"
# write = { source = "head.weight.data += update" }
# expect = [{ repro = "bug" }]
# ///

import copy
import importlib.util

import torch
from torch import nn


def tied_gpt2():
    from transformers.models.gpt2.modeling_gpt2 import GPT2Config, GPT2LMHeadModel

    return GPT2LMHeadModel(GPT2Config(vocab_size=8, n_positions=8, n_embd=4, n_layer=1, n_head=2))


def with_adapter(device, base):
    from peft import LoraConfig, get_peft_model

    config = LoraConfig(r=2, target_modules=["lm_head"], init_lora_weights=False)
    return get_peft_model(base, config).to(device).eval().requires_grad_(False)


def build(device, fixed):
    base, ids = tied_gpt2(), torch.tensor([[1, 2, 3]]).to(device)
    if fixed:
        base.lm_head.weight = nn.Parameter(base.lm_head.weight.detach().clone())
        base.config.tie_word_embeddings = False
    model = with_adapter(device, base)

    def step():
        merged = copy.deepcopy(model).merge_and_unload()
        return {"logits": merged(ids).logits}

    return {"step": step}


def repro(device):
    return build(device, fixed=False)


def fix(device):
    return build(device, fixed=True)


def reference(device):
    model, ids = with_adapter(device, tied_gpt2()), torch.tensor([[1, 2, 3]]).to(device)
    return {"step": lambda: {"logits": model(ids).logits}}


def table_update_and_ids(device):
    table, update = torch.randn(8, 4), torch.randn(8, 2) @ torch.randn(2, 4)
    return table.to(device), update.to(device), torch.tensor([1, 2, 3]).to(device)


def build_minimal(device, fixed):
    table, update, ids = table_update_and_ids(device)

    def step():
        embedding = nn.Embedding.from_pretrained(table.clone())
        head = nn.Linear(4, 8, bias=False)
        if fixed:
            head.weight = nn.Parameter(embedding.weight.clone(), requires_grad=False)
        else:
            head.weight = embedding.weight
        head.weight.data += update
        return {"logits": head(embedding(ids))}

    return {"step": step}


def minimal_repro(device):
    return build_minimal(device, fixed=False)


def minimal_fix(device):
    return build_minimal(device, fixed=True)


def minimal_reference(device):
    table, update, ids = table_update_and_ids(device)
    return {"step": lambda: {"logits": table[ids] @ table.T + table[ids] @ update.T}}


if __name__ == "__main__":
    sides = repro, reference
    if not importlib.util.find_spec("peft"):
        print("The full level needs peft 0.9.0, so the minimal level runs.")
        sides = minimal_repro, minimal_reference
    results = []
    for side in sides:
        torch.manual_seed(0)
        results.append(side("cpu")["step"]()["logits"])
    found, right = results
    gap = (found - right).abs().max()
    if gap < 1e-5:
        print(f"torch {torch.__version__}: this release does not have the bug")
    else:
        print(f"torch {torch.__version__}: reproduced: the merged model's logits are off by up to {gap:.2g}")
