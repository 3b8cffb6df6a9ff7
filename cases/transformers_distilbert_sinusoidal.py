"""With `sinusoidal_pos_embds=True`, DistilBERT's constructor assigns sines and cosines to slices of an
embedding's weight, and only then freezes it. A slice is a view, and from torch 1.8 a view of a leaf that
requires grad cannot be written to. The model cannot even be built, so `from_pretrained` fails too. The
constructor raises:

    RuntimeError: a view of a leaf Variable that requires grad is being used in an in-place operation.

Fix: upgrade to transformers 4.3.0, which freezes the weight first. In your own code, do the same, or fill
the weight under `torch.no_grad()`. The bug is measured in transformers 2.0.0 to 4.2.2.

Upstream: in transformers 4.2.2, `create_sinusoidal_embeddings` writes to the weight on lines 76 and 77 of
transformers/models/distilbert/modeling_distilbert.py. Move line 79, which clears `requires_grad`, above
them.
"""

# /// script
# requires-python = ">=3.8,<3.10"
# dependencies = ["torch==1.10.2", "transformers==4.2.2", "numpy<2", "setuptools<70"]
#
# [tool.gradcase]
# format = 1
# title = "DistilBERT in transformers fills its sinusoidal position embeddings before freezing them"
# report = "https://github.com/huggingface/transformers/pull/9917"
# upstream_fix = "https://github.com/huggingface/transformers/pull/9917"
# library = "transformers"
# kind = "defect"
# affects = "transformers.DistilBertModel"
# mechanism = "leaf"
#
# [tool.gradcase.full]
# pypi = ["transformers==4.2.2"]
# fix_pypi = ["transformers==4.3.0"]
# without = ["tokenizers"]
# error = { type = "RuntimeError", match = "a view of a leaf Variable that requires grad is being used in an in-place operation", phase = "setup" }
# write = { file = "transformers/models/distilbert/modeling_distilbert.py", line = 76, source = "out[:, 0::2] = torch.FloatTensor(np.sin(position_enc[:, 0::2]))" }
# expect = [{ torch = ">=1.8", repro = "bug" }]
#
# [tool.gradcase.minimal]
# error = { type = "RuntimeError", match = "a view of a leaf Variable that requires grad is being used in an in-place operation", phase = "setup" }
# write = { source = "self.weight[:, 0::2], self.weight[:, 1::2] = angles().sin(), angles().cos()" }
# expect = [{ torch = ">=1.8", repro = "bug" }]
# ///

import importlib.util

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
    from transformers import DistilBertConfig, DistilBertModel

    sizes = {"vocab_size": 8, "dim": WIDTH, "hidden_dim": 8, "n_layers": 1, "n_heads": 2}
    config = DistilBertConfig(sinusoidal_pos_embds=True, max_position_embeddings=POSITIONS, **sizes)
    return look_up(device, DistilBertModel(config).to(device).embeddings.position_embeddings)


def reference(device):
    return {"step": lambda: torch.stack([angles().sin(), angles().cos()], dim=2).flatten(1).to(device)}


class SinusoidalEmbedding(nn.Embedding):
    def __init__(self, fixed):
        super().__init__(POSITIONS, WIDTH)
        if fixed:
            self.weight.requires_grad = False
            self.weight[:, 0::2], self.weight[:, 1::2] = angles().sin(), angles().cos()
        else:
            self.weight[:, 0::2], self.weight[:, 1::2] = angles().sin(), angles().cos()
            self.weight.detach_()


def minimal_repro(device):
    return look_up(device, SinusoidalEmbedding(fixed=False).to(device))


def minimal_fix(device):
    return look_up(device, SinusoidalEmbedding(fixed=True).to(device))


minimal_reference = reference


if __name__ == "__main__":
    torch.manual_seed(0)
    level = repro
    if not importlib.util.find_spec("transformers"):
        print("The full level needs transformers 4.2.2, so the minimal level runs.")
        level = minimal_repro
    try:
        level("cpu")["step"]()
        print(f"torch {torch.__version__}: this release does not have the bug")
    except RuntimeError as error:
        if "a view of a leaf Variable" not in str(error):
            raise
        print(f"torch {torch.__version__}: reproduced: {error}")
