# /// script
# requires-python = "<3.9"  # for the wheels of its tokenizers
# dependencies = ["torch", "transformers==3.4.0", "six"]
#
# [tool.gradcase]
# format = 1
# title = "DeBERTa's attention adds its biases onto the views that chunk returns"
# report = "https://github.com/huggingface/transformers/issues/8022"
# library = "transformers"
# mechanism = "multi-output-view"
#
# [tool.gradcase.full]
# pypi = ["transformers==3.4.0", "six"]
# fix_pypi = ["transformers==3.5.0", "six"]
# without = ["protobuf", "tokenizers"]
# needs = ["collections.Sequence"]
# error = [
#   { type = "RuntimeError", match = "Output 0 of Split.* is a view and is being modified inplace", phase = "forward" },
#   { type = "RuntimeError", match = "output_nr_ == 0.* INTERNAL ASSERT FAILED", phase = "forward" },
# ]
# expect = [
#   { torch = ">=1.12", repro = "n/a", fix = "n/a", reason = "transformers 3.4.0 imports collections.Sequence, which Python 3.10 removed" },
#   { torch = ">=1.11", repro = "bug", fix = "error", reason = "transformers 3.5.0 calls torch's private softmax backward, whose arguments changed in 1.11" },
#   { repro = "bug" },
# ]
#
# [tool.gradcase.minimal]
# error = [
#   { type = "RuntimeError", match = "Output 0 of Split.* is a view and is being modified inplace", phase = "forward" },
#   { type = "RuntimeError", match = "output_nr_ == 0.* INTERNAL ASSERT FAILED", phase = "forward" },
# ]
# expect = [{ repro = "bug" }]
# ///
"""DeBERTa's attention cuts one projection into queries, keys and values with `chunk`, and adds a bias to
the queries and to the values with `+=`. Autograd cannot record a write to one of several views that came
from one call. torch 1.7 and 1.8 warn at the first write and trip an internal assertion at the second;
from 1.9, the first is refused.

Fix: upgrade to transformers 3.5.0, which adds out of place.

That release's trainer imports the text of a warning that torch 1.8 removed. A shim supplies an empty one;
the model never uses it.
"""

import torch
from torch import nn


def train(device, attend, biases):
    tokens = torch.randn(2, 3, 4).to(device).requires_grad_()
    for bias in biases:
        nn.init.constant_(bias, 0.5)

    def step():
        loss = attend(tokens).square().sum()
        loss.backward()
        return loss

    return {"leaves": [tokens, *biases], "step": step}


def repro(device):
    vars(torch.optim.lr_scheduler).setdefault("SAVE_STATE_WARNING", "")
    from transformers.modeling_deberta import DebertaConfig, DisentangledSelfAttention

    config = DebertaConfig(hidden_size=4, num_attention_heads=2)
    attention = DisentangledSelfAttention(config).to(device, torch.get_default_dtype()).eval()
    mask = torch.ones(2, 1, 3, 3).to(device)
    return train(device, lambda tokens: attention(tokens, mask), [attention.q_bias, attention.v_bias])


def biased_attention(device, add):
    project = nn.Linear(4, 12, bias=False).to(device)
    query_bias, value_bias = (torch.zeros(4).to(device).requires_grad_() for _ in range(2))

    def attend(tokens):
        query, key, value = project(tokens).chunk(3, dim=-1)
        query, value = add(query, query_bias), add(value, value_bias)
        return (query @ key.transpose(1, 2)).softmax(dim=-1) @ value

    return train(device, attend, [query_bias, value_bias])


def minimal_repro(device):
    def add(part, bias):
        part += bias
        return part

    return biased_attention(device, add)


def minimal_fix(device):
    def add(part, bias):
        part = part + bias
        return part

    return biased_attention(device, add)


if __name__ == "__main__":
    for variant in (repro, minimal_repro, minimal_fix):
        torch.manual_seed(0)
        try:
            print(variant.__name__, "gives", variant("cpu")["step"]())
        except RuntimeError as error:
            print(variant.__name__, "fails:", error)
