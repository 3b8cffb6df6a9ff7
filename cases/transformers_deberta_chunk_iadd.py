"""DeBERTa's attention cuts one projection into queries, keys and values with `chunk`, and adds a bias to
the queries and to the values with `+=`. Autograd cannot record a write to one of several views that came
from one call. torch 1.7 and 1.8 warn at the first write and trip an internal assertion at the second.
From 1.9, the first write raises:

    RuntimeError: Output 0 of SplitBackward0 is a view and is being modified inplace. This view is the output of a function that returns multiple views. Such functions do not allow the output views to be modified inplace. You should replace the inplace operation by an out-of-place one.

Fix: upgrade to transformers 3.5.0 or later, which adds out of place. The bug is measured in transformers
3.4.0.

Upstream: in transformers 3.4.0, the writes are at `transformers/modeling_deberta.py`, lines 574 and 575.
Change `query_layer +=` to `query_layer = query_layer +`, and do the same for `value_layer`.

Both releases are from 2020, and four shims keep them running. None touches the faulty lines. One restores
`collections.Sequence`, which Python 3.10 removed. One supplies the text of a warning that torch 1.8 removed.
One passes a dtype to torch's private softmax backward, which has asked for that since 1.11. The last is a
placeholder for the tokenizer library sentencepiece, and raises if it is called.
"""

# /// script
# requires-python = ">=3.8,<3.9"  # for the wheels of its tokenizers
# dependencies = ["torch==1.10.2", "numpy<1.24", "setuptools<80", "transformers==3.4.0", "six"]
#
# [tool.gradcase]
# format = 1
# title = "DeBERTa's attention in transformers adds its biases onto the views that chunk returns"
# report = "https://github.com/huggingface/transformers/issues/8022"
# library = "transformers"
# kind = "defect"
# affects = "transformers.DebertaModel"
# mechanism = "multi-output-view"
# share_imports = false
#
# [tool.gradcase.full]
# pypi = ["transformers==3.4.0", "six"]
# fix_pypi = ["transformers==3.5.0", "six"]
# without = ["protobuf", "sentencepiece", "tokenizers"]
# needs = ["torch.jit.script"]
# error = [
#   { type = "RuntimeError", match = "Output 0 of Split.* is a view and is being modified inplace", phase = "forward" },
#   { type = "RuntimeError", match = "output_nr_ == 0.* INTERNAL ASSERT FAILED", phase = "forward" },
# ]
# write = { file = "transformers/modeling_deberta.py", line = 574, source = "query_layer += self.transpose_for_scores(self.q_bias[None, None, :])" }
# expect = [
#   { torch = ">=2.16", repro = "n/a", fix = "n/a", reason = "DeBERTa's code uses torch.jit.script, which is gone" },
#   { repro = "bug" },
# ]
#
# [tool.gradcase.minimal]
# error = [
#   { type = "RuntimeError", match = "Output 0 of Split.* is a view and is being modified inplace", phase = "forward" },
#   { type = "RuntimeError", match = "output_nr_ == 0.* INTERNAL ASSERT FAILED", phase = "forward" },
# ]
# write = { source = "query += self.q_bias" }
# expect = [{ repro = "bug" }]
# ///

import collections.abc
import importlib.util
import sys
import types

import torch
from torch import nn


class Attention(nn.Module):
    def __init__(self, fixed):
        super().__init__()
        self.fixed = fixed
        self.project = nn.Linear(4, 12, bias=False)
        self.q_bias, self.v_bias = nn.Parameter(torch.zeros(4)), nn.Parameter(torch.zeros(4))

    def forward(self, tokens, mask):
        query, key, value = self.project(tokens).chunk(3, dim=-1)
        if self.fixed:
            query = query + self.q_bias
            value = value + self.v_bias
        else:
            query += self.q_bias
            value += self.v_bias
        return (query @ key.transpose(1, 2) + mask[:, 0].log()).softmax(dim=-1) @ value


def train(device, attention):
    attention.to(device, torch.get_default_dtype()).eval()
    for bias in (attention.q_bias, attention.v_bias):
        nn.init.constant_(bias, 0.5)
    tokens = torch.randn(2, 3, 4).to(device).requires_grad_()
    mask = torch.ones(2, 1, 3, 3).to(device)

    def step():
        output = attention(tokens, mask)
        loss = (output[0] if isinstance(output, tuple) else output).square().sum()
        loss.backward()
        return loss

    return {"step": step}


class Placeholder(types.ModuleType):
    def __getattr__(self, name):
        if name.startswith("__"):
            raise AttributeError(name)

        def refuse(*args, **options):
            raise NotImplementedError(f"{self.__name__}.{name} is a placeholder, and was called")

        return refuse


def softmax_backward(gradient, output, dim, like):
    return torch._softmax_backward_data(gradient, output, dim, like.dtype)


def repro(device):
    sys.modules.setdefault("sentencepiece", Placeholder("sentencepiece"))
    vars(collections).setdefault("Sequence", collections.abc.Sequence)
    vars(torch.optim.lr_scheduler).setdefault("SAVE_STATE_WARNING", "")
    from transformers import DebertaModel

    deberta = sys.modules[DebertaModel.__module__]  # which moved in 4.0
    if [int(part) for part in torch.__version__.split(".")[:2]] >= [1, 11]:
        deberta._softmax_backward_data = softmax_backward
    config = deberta.DebertaConfig(hidden_size=4, num_attention_heads=2)
    return train(device, deberta.DisentangledSelfAttention(config))


def minimal_repro(device):
    return train(device, Attention(fixed=False))


def minimal_fix(device):
    return train(device, Attention(fixed=True))


if __name__ == "__main__":
    build = repro
    if not importlib.util.find_spec("transformers"):
        print("The full level needs transformers 3.4.0. This is the minimal level.")
        build = minimal_repro
    torch.manual_seed(0)
    try:
        build("cpu")["step"]()
        print(f"torch {torch.__version__}: this release does not have the bug")
    except (ImportError, AttributeError) as error:
        print(f"torch {torch.__version__}: cannot run here: {error}")
    except RuntimeError as error:
        if "is being modified inplace" not in str(error) and "output_nr_ == 0" not in str(error):
            raise
        print(f"torch {torch.__version__}: reproduced: {error}")
