"""Hooks in TransformerLens commonly edit an activation in place, with autograd off. The activation at
`hook_pos_embed` is only a view of the weight `W_pos`: a slice, expanded over the batch. A hook that zeroes it
for one run therefore zeroes the weight for good. Nothing is raised and that run is right, but every later run
is ablated too, although the hook is gone.

Fix: upgrade to transformer-lens 1.2.1, which hands the hook a clone. In a hook of your own, return a new
tensor. The bug is measured in transformer-lens 0.2.0 to 1.1.1.

Upstream: in transformer-lens 1.1.1, `PosEmbed.forward` returns the view on line 93 of
transformer_lens/components.py. Clone it there.
"""

# /// script
# requires-python = ">=3.8,<3.11"
# dependencies = ["torch==1.13.1", "numpy<2", "transformer-lens==1.1.1", "transformers==4.30.2", "huggingface-hub==0.16.4", "datasets==2.14.7", "pyarrow<15", "typeguard<3", "setuptools<70"]
#
# [tool.gradcase]
# format = 1
# title = "A TransformerLens hook that ablates the position embeddings in place erases the model's weights"
# report = "https://github.com/TransformerLensOrg/TransformerLens/issues/157"
# upstream_fix = "https://github.com/TransformerLensOrg/TransformerLens/pull/194"
# library = "transformer-lens"
# kind = "defect"
# affects = "transformer_lens.components.PosEmbed"
# mechanism = "hook"
#
# [tool.gradcase.full]
# pypi = ["transformer-lens==1.1.1", "transformers==4.30.2", "huggingface-hub==0.16.4", "typeguard<3"]
# fix_pypi = ["transformer-lens==1.2.1", "transformers==4.30.2", "huggingface-hub==0.16.4"]
# without = ["datasets", "pandas", "tokenizers", "wandb"]
# silent = "values"
# write = { source = "activation[:] = 0" }
# needs = ["torch.inference_mode"]
# expect = [
#   { torch = "<1.9", repro = "n/a", fix = "n/a", reason = "transformer-lens uses torch.inference_mode, which came in torch 1.9" },
#   { repro = "bug" },
# ]
#
# [tool.gradcase.minimal]
# silent = "values"
# write = { source = "activation[:] = 0" }
# expect = [{ repro = "bug" }]
# ///

import importlib.util
import sys
from importlib.machinery import ModuleSpec
from unittest import mock

import torch
from torch import nn


def supply_placeholders(*names):
    """Stands in for packages that the library imports and this case never calls, where they are missing."""
    missing = [name for name in names if not importlib.util.find_spec(name.partition(".")[0])]
    for name in missing:
        sys.modules[name] = mock.MagicMock(__spec__=ModuleSpec(name, None))


def ablate(activation, hook=None):
    activation[:] = 0
    return activation


def ablated_then_plain(device, run_ablated, run_plain):
    tokens = torch.tensor([[1, 2, 3]]).to(device)

    @torch.no_grad()
    def step():
        return {"ablated": run_ablated(tokens), "plain": run_plain(tokens)}

    return {"step": step}


def hooked_transformer(device):
    # transformers must look for datasets and pandas before their placeholders exist.
    importlib.import_module("transformers")
    supply_placeholders("datasets", "datasets.arrow_dataset", "datasets.load", "pandas", "wandb")
    from transformer_lens import HookedTransformer, HookedTransformerConfig

    config = HookedTransformerConfig(
        n_layers=1, d_model=4, n_ctx=4, d_head=2, d_vocab=8, attn_only=True, device=str(device)
    )
    return HookedTransformer(config)


def repro(device):
    model = hooked_transformer(device)

    def run_ablated(tokens):
        return model.run_with_hooks(tokens, fwd_hooks=[("hook_pos_embed", ablate)])

    return ablated_then_plain(device, run_ablated, model)


def reference(device):
    model = hooked_transformer(device)

    def run_ablated(tokens):
        return model.unembed(model.ln_final(model.blocks[0](model.embed(tokens))))

    return ablated_then_plain(device, run_ablated, model)


class Embeddings(nn.Module):
    def __init__(self, fixed):
        super().__init__()
        self.fixed = fixed
        self.words = nn.Embedding(8, 4)
        self.positions = nn.Parameter(torch.randn(4, 4))

    def forward(self, tokens, edit=lambda activation: activation):
        batch, length = tokens.shape
        if self.fixed:
            positions = self.positions[:length].expand(batch, -1, -1).clone()
        else:
            positions = self.positions[:length].expand(batch, -1, -1)
        return self.words(tokens) + edit(positions)


def build_minimal(device, fixed):
    model = Embeddings(fixed).to(device)
    return ablated_then_plain(device, lambda tokens: model(tokens, edit=ablate), model)


def minimal_repro(device):
    return build_minimal(device, fixed=False)


def minimal_fix(device):
    return build_minimal(device, fixed=True)


def minimal_reference(device):
    words = nn.Embedding(8, 4).to(device)
    positions = torch.randn(4, 4).to(device)
    return ablated_then_plain(device, words, lambda tokens: words(tokens) + positions[:3])


if __name__ == "__main__":
    sides = repro, reference
    if not importlib.util.find_spec("transformer_lens"):
        print("The full level needs transformer-lens 1.1.1, so the minimal level runs.")
        sides = minimal_repro, minimal_reference
    results = []
    for side in sides:
        torch.manual_seed(0)
        results.append(side("cpu")["step"]()["plain"])
    found, right = results
    gap = (found - right).abs().max()
    if gap < 1e-5:
        print(f"torch {torch.__version__}: this release does not have the bug")
    else:
        print(
            f"torch {torch.__version__}: reproduced: a later run without the hook is off by up to {gap:.2g}"
        )
