# /// script
# requires-python = "<3.10"  # for the wheels of its tokenizers
# dependencies = ["torch", "transformers==4.2.2"]
#
# [tool.gradcase]
# format = 1
# title = "DistilBERT fills its sinusoidal position table before freezing it"
# report = "https://github.com/huggingface/transformers/pull/9917"
# upstream_fix = "https://github.com/huggingface/transformers/pull/9917"
# library = "transformers"
# mechanism = "leaf"
#
# [tool.gradcase.full]
# pypi = ["transformers==4.2.2"]
# fix_pypi = ["transformers==4.3.0"]
# without = ["tokenizers"]
# error = { type = "RuntimeError", match = "a view of a leaf Variable that requires grad is being used in an in-place operation", phase = "setup" }
# expect = [{ torch = ">=1.8", repro = "bug" }]
#
# [tool.gradcase.minimal]
# error = { type = "RuntimeError", match = "a view of a leaf Variable that requires grad is being used in an in-place operation", phase = "setup" }
# expect = [{ torch = ">=1.8", repro = "bug" }]
# ///
"""With `sinusoidal_pos_embds=True`, DistilBERT's constructor assigns sines and cosines to slices of an
embedding's weight, and only then freezes it. A slice is a view, and from torch 1.8 a view of a leaf that
requires grad cannot be written to. The model cannot even be built, so `from_pretrained` fails too.

Fix: upgrade to transformers 4.3.0, which freezes the weight first. In your own code, do the same, or fill
the weight under `torch.no_grad()`.
"""

import torch
from torch import nn

POSITIONS, WIDTH = 6, 4


def angles():
    return torch.arange(POSITIONS)[:, None] / 10000 ** (torch.arange(0, WIDTH, 2) / WIDTH)


def look_up(device, table):
    def check():
        assert not table.weight.requires_grad, "the table would be trained"

    return {"step": lambda: table(torch.arange(POSITIONS).to(device)), "check": check}


def repro(device):
    from transformers.models.distilbert.modeling_distilbert import DistilBertConfig, DistilBertModel

    sizes = {"vocab_size": 8, "dim": WIDTH, "hidden_dim": 8, "n_layers": 1, "n_heads": 2}
    config = DistilBertConfig(sinusoidal_pos_embds=True, max_position_embeddings=POSITIONS, **sizes)
    return look_up(device, DistilBertModel(config).to(device).embeddings.position_embeddings)


def reference(device):
    return {"step": lambda: torch.stack([angles().sin(), angles().cos()], dim=2).flatten(1).to(device)}


def fill(weight):
    weight[:, 0::2] = angles().sin()
    weight[:, 1::2] = angles().cos()


def minimal_repro(device):
    table = nn.Embedding(POSITIONS, WIDTH)
    fill(table.weight)
    table.weight.detach_()
    return look_up(device, table.to(device))


def minimal_fix(device):
    table = nn.Embedding(POSITIONS, WIDTH)
    table.weight.requires_grad = False
    fill(table.weight)
    return look_up(device, table.to(device))


minimal_reference = reference


if __name__ == "__main__":
    for variant in (repro, minimal_repro, minimal_fix):
        torch.manual_seed(0)
        try:
            print(variant.__name__, "gives", variant("cpu")["step"]())
        except RuntimeError as error:
            print(variant.__name__, "fails:", error)
