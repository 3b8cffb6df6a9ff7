"""With `include_prompt=False`, `Pooling` leaves the prompt out of the average by zeroing it in the caller's
attention mask. The cached losses, such as `CachedMultipleNegativesRankingLoss`, embed each batch twice:
without a graph for the loss, and again during the backward pass for the gradients. The second run reads the
changed mask, so its encoder no longer sees the prompt. Nothing is raised and the loss is right, but the
gradients belong to another function.

Fix: upgrade to sentence-transformers 5.7.0, which zeroes a clone of the mask. The bug is measured in
sentence-transformers 3.3.0 to 5.6.1; the case cannot run on the releases before.

Upstream: in sentence-transformers 5.6.1, `Pooling._exclude_prompt_from_mask` writes on lines 156 and 160 of
sentence_transformers/sentence_transformer/modules/pooling.py. Clone the mask before them.
"""

# /// script
# requires-python = ">=3.10,<3.13"
# dependencies = ["torch==2.7.1", "numpy", "sentence-transformers==5.6.1", "transformers==4.57.6"]
#
# [tool.gradcase]
# format = 1
# title = "Pooling in sentence-transformers erases the prompt from the attention mask that a cached loss reuses in backward"
# report = "https://github.com/huggingface/sentence-transformers/pull/3862"
# upstream_fix = "https://github.com/huggingface/sentence-transformers/pull/3862"
# library = "sentence-transformers"
# kind = "defect"
# affects = "sentence_transformers.models.Pooling"
# source_has = ["include_prompt"]
# mechanism = "recomputation"
#
# [tool.gradcase.full]
# pypi = ["sentence-transformers==5.6.1", "transformers==4.57.6"]
# fix_pypi = ["sentence-transformers==5.7.0", "transformers==4.57.6"]
# without = ["hf-xet", "scikit-learn", "scipy"]
# silent = "gradients"
# write = { file = "sentence_transformers/sentence_transformer/modules/pooling.py", line = 156, source = "attention_mask[:, :prompt_length] = 0" }
# needs = ["torch.utils._pytree.register_pytree_node"]
# expect = [
#   { torch = "<2.2", repro = "n/a", fix = "n/a", reason = "transformers 4.57 calls register_pytree_node, which came in torch 2.2" },
#   { repro = "bug" },
# ]
#
# [tool.gradcase.minimal]
# silent = "gradients"
# write = { source = "mask[:, :PROMPT_LENGTH] = 0" }
# expect = [{ repro = "bug" }]
# ///

import importlib.util
import sys
from importlib.machinery import ModuleSpec
from unittest import mock

import torch
from torch import nn

PROMPT_LENGTH = 1
SCALE = 2.0


def supply_placeholders(*names):
    """Stands in for packages that the library imports and this case never calls, where they are missing."""
    missing = [name for name in names if not importlib.util.find_spec(name.partition(".")[0])]
    for name in missing:
        sys.modules[name] = mock.MagicMock(__spec__=ModuleSpec(name, None))


class Encoder(nn.Module):
    """Mixes each token with the mean of all tokens that the mask leaves visible."""

    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(8, 4)

    def forward(self, features):
        words = self.words(features["input_ids"])
        context = masked_mean(words, features["attention_mask"])
        return {**features, "token_embeddings": (words + context[:, None]).tanh()}


def masked_mean(tokens, mask):
    weights = mask[:, :, None].to(tokens.dtype)
    return (tokens * weights).sum(dim=1) / weights.sum(dim=1)


def train(device, encoder, criterion):
    queries = torch.tensor([[0, 1, 2, 3], [0, 4, 5, 6]]).to(device)
    answers = torch.tensor([[7, 3, 1, 5], [7, 6, 2, 4]]).to(device)
    lengths = torch.full((2,), PROMPT_LENGTH).to(device)

    def step():
        columns = [
            {"input_ids": ids, "attention_mask": torch.ones_like(ids), "prompt_length": lengths}
            for ids in (queries, answers)
        ]
        loss = criterion(columns)
        loss.backward()
        return loss

    return {"step": step, "leaves": [encoder.words.weight]}


def ranking_loss(queries, answers):
    similarities = nn.functional.normalize(queries) @ nn.functional.normalize(answers).T
    return -(SCALE * similarities).log_softmax(dim=1).diagonal().mean()


def repro(device):
    # transformers must look for scipy and scikit-learn before their placeholders exist.
    importlib.import_module("transformers")
    supply_placeholders(
        "scipy", "scipy.sparse", "scipy.stats", "sklearn", "sklearn.metrics", "sklearn.metrics.pairwise"
    )
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.losses import CachedMultipleNegativesRankingLoss
    from sentence_transformers.models import Pooling

    encoder = Encoder()
    model = SentenceTransformer(modules=[encoder, Pooling(4, include_prompt=False)], device=str(device))
    criterion = CachedMultipleNegativesRankingLoss(model, scale=SCALE)
    return train(device, encoder, lambda columns: criterion(columns, None))


def reference(device):
    encoder = Encoder().to(device)

    def embed(features):
        return encoder(features)["token_embeddings"][:, PROMPT_LENGTH:].mean(dim=1)

    return train(device, encoder, lambda columns: ranking_loss(*map(embed, columns)))


def pool_without_prompt(features, fixed):
    if fixed:
        mask = features["attention_mask"].clone()
    else:
        mask = features["attention_mask"]
    mask[:, :PROMPT_LENGTH] = 0
    return masked_mean(features["token_embeddings"], mask)


def build_minimal(device, fixed):
    encoder = Encoder().to(device)

    def embed(features):
        return pool_without_prompt(encoder(features), fixed)

    def cached_loss(columns):
        with torch.no_grad():
            embeddings = [embed(features) for features in columns]
        loss = ranking_loss(*(embedding.requires_grad_() for embedding in embeddings))
        gradients = torch.autograd.grad(loss, embeddings)
        surrogate = sum((embed(features) * gradient).sum() for features, gradient in zip(columns, gradients))
        return loss.detach() + (surrogate - surrogate.detach())

    return train(device, encoder, cached_loss)


def minimal_repro(device):
    return build_minimal(device, fixed=False)


def minimal_fix(device):
    return build_minimal(device, fixed=True)


minimal_reference = reference


if __name__ == "__main__":
    sides = repro, reference
    if not importlib.util.find_spec("sentence_transformers"):
        print("The full level needs sentence-transformers 5.6.1, so the minimal level runs.")
        sides = minimal_repro, minimal_reference
    results = []
    for side in sides:
        torch.manual_seed(0)
        case = side("cpu")
        case["step"]()
        results.append(case["leaves"][0].grad)
    found, right = results
    gap = (found - right).abs().max()
    if gap < 1e-5:
        print(f"torch {torch.__version__}: this release does not have the bug")
    else:
        print(f"torch {torch.__version__}: reproduced: the gradient is off by up to {gap:.2g}")
