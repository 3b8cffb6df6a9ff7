# /// script
# requires-python = "<3.12"  # for the wheels of its tokenizers
# dependencies = ["torch", "transformers==4.30.2", "huggingface-hub==0.16.4"]
#
# [tool.gradcase]
# format = 1
# title = "OWL-ViT's class head divides its embeddings in place by their own norm"
# report = "https://github.com/huggingface/transformers/issues/24525"
# upstream_fix = "https://github.com/huggingface/transformers/pull/24529"
# library = "transformers"
# mechanism = "saved-input"
#
# [tool.gradcase.full]
# pypi = ["transformers==4.30.2", "huggingface-hub==0.16.4"]
# fix_pypi = ["transformers==4.31.0", "huggingface-hub==0.16.4"]
# without = ["tokenizers"]
# error = { type = "RuntimeError", match = "output 0 of (Div|AsStrided|Add).* is at version \\d; expected version \\d", phase = "backward" }
# expect = [{ repro = "bug" }]
#
# [tool.gradcase.minimal]
# error = { type = "RuntimeError", match = "output 0 of (Div|AsStrided|Add).* is at version \\d; expected version \\d", phase = "backward" }
# expect = [{ repro = "bug" }]
# ///
"""A norm keeps its input for the backward pass, so `x /= norm(x)` overwrites the very tensor that the norm
has just saved. The class head of `OwlViTForObjectDetection` normalises its image and text embeddings that
way. Inference works, and so does a loss on the boxes alone; fine-tuning on the `logits` does not.

Fix: upgrade to transformers 4.31.0, which divides out of place.
"""

import torch
from torch import nn


def train(device, classify):
    patches = torch.randn(2, 4, 8).to(device).requires_grad_()
    queries = torch.randn(2, 3, 8).to(device)

    def step():
        loss = classify(patches, queries).square().sum()
        loss.backward()
        return loss

    return {"leaves": [patches], "step": step}


def repro(device):
    from transformers.models.owlvit.modeling_owlvit import OwlViTClassPredictionHead, OwlViTConfig

    config = OwlViTConfig(text_config={"hidden_size": 8}, vision_config={"hidden_size": 8})
    head = OwlViTClassPredictionHead(config).to(device)
    return train(device, lambda patches, queries: head(patches, queries, query_mask=None)[0])


def similarity(device, normalize):
    project = nn.Linear(8, 8).to(device)
    return train(device, lambda patches, queries: normalize(project(patches)) @ queries.transpose(1, 2))


def minimal_repro(device):
    def normalize(x):
        x /= torch.linalg.norm(x, dim=-1, keepdim=True)
        return x

    return similarity(device, normalize)


def minimal_fix(device):
    def normalize(x):
        x = x / torch.linalg.norm(x, dim=-1, keepdim=True)
        return x

    return similarity(device, normalize)


if __name__ == "__main__":
    for variant in (repro, minimal_repro, minimal_fix):
        torch.manual_seed(0)
        try:
            print(variant.__name__, "gives", variant("cpu")["step"]())
        except RuntimeError as error:
            print(variant.__name__, "fails:", error)
