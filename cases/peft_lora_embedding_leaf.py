"""To train adapters under gradient checkpointing, `enable_input_require_grads()` hooks the frozen embedding
and marks its output as requiring grad. That output is then a leaf. If LoRA targets the embedding afterwards,
the hook stays on the layer that it wraps, and LoRA adds its update onto the leaf with `+=`. Forward raises:

    RuntimeError: a leaf Variable that requires grad is being used in an in-place operation.

Fix: upgrade to peft 0.10.0, which adds out of place. The bug is measured in peft 0.7.0 to 0.9.0.

Upstream: in peft 0.9.0, `Embedding.forward` adds on line 628 of peft/tuners/lora/layer.py. Assign the sum
instead.
"""

# /// script
# requires-python = ">=3.8,<3.12"
# dependencies = ["torch==2.0.1", "numpy<2", "peft==0.9.0", "transformers==4.30.2", "accelerate==0.21.0", "huggingface-hub==0.20.3"]
#
# [tool.gradcase]
# format = 1
# title = "LoRA on an embedding in peft adds its update onto a frozen output that was made to require grad"
# report = "https://github.com/huggingface/peft/issues/1553"
# upstream_fix = "https://github.com/huggingface/peft/pull/1372"
# library = "peft"
# kind = "defect"
# affects = "peft.tuners.lora.Embedding"
# source_has = ["lora_embedding_A"]
# mechanism = "leaf"
#
# [tool.gradcase.full]
# pypi = ["peft==0.9.0", "transformers==4.30.2", "accelerate==0.21.0", "huggingface-hub==0.20.3"]
# fix_pypi = ["peft==0.10.0", "transformers==4.30.2", "accelerate==0.21.0", "huggingface-hub==0.20.3"]
# without = ["tokenizers"]
# error = { type = "RuntimeError", match = "^a leaf Variable that requires grad is being used in an in-place operation", phase = "forward" }
# write = { file = "peft/tuners/lora/layer.py", line = 628, source = "result += (after_A @ embedding_B) * scaling" }
# needs = ["torch.distributed.algorithms.join"]
# expect = [
#   { torch = "<1.10", repro = "n/a", fix = "n/a", reason = "accelerate imports torch.distributed.algorithms.join, which came in torch 1.10" },
#   { repro = "bug" },
# ]
#
# [tool.gradcase.minimal]
# error = { type = "RuntimeError", match = "^a leaf Variable that requires grad is being used in an in-place operation", phase = "forward" }
# write = { source = "embedded += self.update(ids)" }
# expect = [{ repro = "bug" }]
# ///

import importlib.util

import torch
from torch import nn


def train(device, embed):
    ids = torch.randint(8, (2, 5)).to(device)
    target = torch.randn(2, 5, 4).to(device)

    def step():
        loss = (embed(ids) - target).square().sum()
        loss.backward()
        return loss

    return {"step": step}


def repro(device):
    from peft import LoraConfig, get_peft_model
    from transformers.models.gpt2.modeling_gpt2 import GPT2Config, GPT2Model

    config = GPT2Config(vocab_size=8, n_positions=8, n_embd=4, n_layer=1, n_head=2, initializer_range=0.5)
    base = GPT2Model(config)
    base.enable_input_require_grads()
    model = get_peft_model(base, LoraConfig(r=2, target_modules=["wte"], init_lora_weights=False))
    model.to(device).eval()
    return train(device, lambda ids: model(ids).last_hidden_state)


class LoraEmbedding(nn.Module):
    def __init__(self, fixed):
        super().__init__()
        self.fixed = fixed
        self.base = nn.Embedding(8, 4).requires_grad_(False)
        self.base.register_forward_hook(lambda module, inputs, output: output.requires_grad_())
        self.update = nn.Sequential(nn.Embedding(8, 2), nn.Linear(2, 4, bias=False))

    def forward(self, ids):
        embedded = self.base(ids)
        if self.fixed:
            embedded = embedded + self.update(ids)
        else:
            embedded += self.update(ids)
        return embedded


def minimal_repro(device):
    return train(device, LoraEmbedding(fixed=False).to(device))


def minimal_fix(device):
    return train(device, LoraEmbedding(fixed=True).to(device))


if __name__ == "__main__":
    build_repro = repro
    if not importlib.util.find_spec("peft"):
        print("The full level needs peft 0.9.0, so the minimal level runs.")
        build_repro = minimal_repro
    torch.manual_seed(0)
    try:
        build_repro("cpu")["step"]()
        print(f"torch {torch.__version__}: this release does not have the bug")
    except ImportError as error:
        print(f"torch {torch.__version__}: cannot run here: {error}")
    except RuntimeError as error:
        if "a leaf Variable that requires grad" not in str(error):
            raise
        print(f"torch {torch.__version__}: reproduced: {error}")
