"""Adapter training, such as LoRA, freezes the word embeddings. Gradient checkpointing then needs
`enable_input_require_grads()`, which marks the embeddings' output as requiring grad. With nothing trainable
behind it, that output is a leaf, and DeBERTa adds the position embeddings onto it with `+=`. Forward raises:

    RuntimeError: a leaf Variable that requires grad is being used in an in-place operation.

Fix: upgrade to transformers 4.49.0, which adds out of place. Before that release, give the word embeddings a
second forward hook that returns a clone of their output. The bug is measured in transformers 3.4.0 to 4.48.3.

Upstream: in transformers 4.48.3, the writes are at `transformers/models/deberta/modeling_deberta.py`, lines
421 and 424. Change `embeddings +=` on both lines to `embeddings = embeddings +`.

Those two releases need Python 3.9. On Python 3.8, the full level runs transformers 4.30.2, which has the same
writes, and its fix is the hook.
"""

# /// script
# requires-python = ">=3.10,<3.13"
# dependencies = ["torch==2.5.1", "numpy", "transformers==4.48.3"]
#
# [tool.gradcase]
# format = 1
# title = "DeBERTa in transformers, under LoRA, adds positions onto frozen word embeddings that were made to require grad"
# report = "https://github.com/huggingface/transformers/pull/35898"
# upstream_fix = "https://github.com/huggingface/transformers/pull/35898"
# library = "transformers"
# kind = "defect"
# affects = "transformers.DebertaModel"
# mechanism = "leaf"
#
# [tool.gradcase.full]
# pypi = ["transformers==4.48.3; python_version >= '3.9'", "transformers==4.30.2; python_version < '3.9'"]
# fix_pypi = ["transformers==4.49.0; python_version >= '3.9'", "transformers==4.30.2; python_version < '3.9'"]
# without = ["hf-xet"]
# needs = ["torch.jit.script"]
# error = { type = "RuntimeError", match = "^a leaf Variable that requires grad is being used in an in-place operation", phase = "forward" }
# write = { file = "transformers/models/deberta/modeling_deberta.py", line = 421, source = "embeddings += position_embeddings" }
# expect = [
#   { torch = ">=2.16", repro = "n/a", fix = "n/a", reason = "DeBERTa's code uses torch.jit.script, which is gone" },
#   { repro = "bug" },
# ]
#
# [tool.gradcase.minimal]
# error = { type = "RuntimeError", match = "^a leaf Variable that requires grad is being used in an in-place operation", phase = "forward" }
# write = { source = "embedded += self.positions" }
# expect = [{ repro = "bug" }]
# ///

import importlib.util

import torch
from torch import nn


class Embeddings(nn.Module):
    def __init__(self, fixed):
        super().__init__()
        self.fixed = fixed
        self.words = nn.Embedding(8, 8).requires_grad_(False)
        self.words.register_forward_hook(lambda module, inputs, output: output.requires_grad_())
        self.positions = nn.Parameter(torch.randn(5, 8))

    def forward(self, ids):
        embedded = self.words(ids)
        if self.fixed:
            embedded = embedded + self.positions
        else:
            embedded += self.positions
        return embedded


def train(device, encode):
    ids = torch.randint(1, 8, (2, 5)).to(device)
    target = torch.randn(2, 5, 8).to(device)

    def step():
        loss = (encode(ids) - target).square().sum()
        loss.backward()
        return loss

    return {"step": step}


def frozen_deberta():
    from transformers import DebertaConfig, DebertaModel

    config = DebertaConfig(
        vocab_size=8, hidden_size=8, intermediate_size=8, num_hidden_layers=1, num_attention_heads=2
    )
    model = DebertaModel(config).eval()
    model.get_input_embeddings().requires_grad_(False)
    return model


def with_input_gradients(device, fixed):
    import transformers

    adds_in_place = [int(part) for part in transformers.__version__.split(".")[:2]] < [4, 49]
    model = frozen_deberta().to(device)
    if hasattr(model, "enable_input_require_grads"):
        model.enable_input_require_grads()
    else:  # as training scripts did before transformers 4.27
        model.get_input_embeddings().register_forward_hook(lambda *call: call[-1].requires_grad_())
    if fixed:
        words = model.get_input_embeddings()
        if adds_in_place:
            words.register_forward_hook(lambda module, inputs, output: output.clone())
    return train(device, lambda ids: model(ids)[0])


def repro(device):
    return with_input_gradients(device, fixed=False)


def fix(device):
    return with_input_gradients(device, fixed=True)


def reference(device):
    # DeBERTa's layer norm rounds to single precision, which is too coarse for finite differences.
    model = frozen_deberta().to(device)
    return train(device, lambda ids: model(ids)[0])


def minimal_repro(device):
    return train(device, Embeddings(fixed=False).to(device))


def minimal_fix(device):
    return train(device, Embeddings(fixed=True).to(device))


if __name__ == "__main__":
    build = repro
    if not importlib.util.find_spec("transformers"):
        print("The full level needs transformers 4.48.3. This is the minimal level.")
        build = minimal_repro
    torch.manual_seed(0)
    try:
        build("cpu")["step"]()
        print(f"torch {torch.__version__}: this release does not have the bug")
    except (ImportError, AttributeError) as error:
        print(f"torch {torch.__version__}: cannot run here: {error}")
    except RuntimeError as error:
        if "a leaf Variable that requires grad" not in str(error):
            raise
        print(f"torch {torch.__version__}: reproduced: {error}")
