# /// script
# dependencies = ["torch", "transformers==4.48.3"]
#
# [tool.gradcase]
# format = 1
# title = "DeBERTa adds positions onto frozen word embeddings that were made to require grad"
# report = "https://github.com/huggingface/transformers/pull/35898"
# upstream_fix = "https://github.com/huggingface/transformers/pull/35898"
# library = "transformers"
# mechanism = "leaf"
#
# [tool.gradcase.full]
# pypi = ["transformers==4.48.3"]
# fix_pypi = ["transformers==4.49.0"]
# without = ["hf-xet"]
# needs = ["torch.jit.script"]
# error = { type = "RuntimeError", match = "^a leaf Variable that requires grad is being used in an in-place operation", phase = "forward" }
# expect = [
#   { torch = ">=2.16", repro = "n/a", fix = "n/a", reason = "DeBERTa's code uses torch.jit.script, which is gone" },
#   { repro = "bug" },
# ]
#
# [tool.gradcase.minimal]
# error = { type = "RuntimeError", match = "^a leaf Variable that requires grad is being used in an in-place operation", phase = "forward" }
# expect = [{ repro = "bug" }]
# ///
"""Adapter training, such as LoRA, freezes the word embeddings. Gradient checkpointing then needs
`enable_input_require_grads()`, which marks the embeddings' output as requiring grad. With nothing trainable
behind it, that output is a leaf, and DeBERTa adds the position embeddings onto it with `+=`.

Fix: upgrade to transformers 4.49.0, which adds out of place.
"""

import torch
from torch import nn


def train(device, encode, positions):
    ids = torch.randint(1, 8, (2, 5)).to(device)
    target = torch.randn(2, 5, 8).to(device)

    def step():
        loss = (encode(ids) - target).square().sum()
        loss.backward()
        return loss

    return {"leaves": [positions], "step": step}


def deberta(device, frozen):
    from transformers.models.deberta.modeling_deberta import DebertaConfig, DebertaModel

    config = DebertaConfig(
        vocab_size=8, hidden_size=8, intermediate_size=8, num_hidden_layers=1, num_attention_heads=2
    )
    model = DebertaModel(config).to(device).eval()
    if frozen:
        model.get_input_embeddings().requires_grad_(False)
        model.enable_input_require_grads()
    return train(device, lambda ids: model(ids)[0], model.embeddings.position_embeddings.weight)


def repro(device):
    return deberta(device, frozen=True)


def reference(device):
    # DeBERTa's layer norm rounds to single precision, which is too coarse for finite differences.
    return deberta(device, frozen=False)


def embeddings(device, add):
    words = nn.Embedding(8, 8).to(device).requires_grad_(False)
    words.register_forward_hook(lambda module, inputs, output: output.requires_grad_())
    positions = torch.randn(5, 8).to(device).requires_grad_()
    return train(device, lambda ids: add(words(ids), positions), positions)


def minimal_repro(device):
    def add(embedded, positions):
        embedded += positions
        return embedded

    return embeddings(device, add)


def minimal_fix(device):
    def add(embedded, positions):
        embedded = embedded + positions
        return embedded

    return embeddings(device, add)


if __name__ == "__main__":
    for variant in (repro, minimal_repro, minimal_fix):
        torch.manual_seed(0)
        try:
            print(variant.__name__, "gives", variant("cpu")["step"]())
        except RuntimeError as error:
            print(variant.__name__, "fails:", error)
