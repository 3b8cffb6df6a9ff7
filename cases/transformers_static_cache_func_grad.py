"""A `StaticCache` allocates its keys and values once, and each attention layer stores into them with
`index_copy_`. A function under `torch.func.grad` may not write to a tensor that it captured from outside, so
with a cache that was made beforehand, the forward pass raises:

    RuntimeError: During a grad (vjp, jvp, grad, etc) transform, the function provided attempted to call in-place operation (aten::index_copy_) that would mutate a captured Tensor.

Fix: make the cache inside the function, or use none. Updating the cache under `no_grad` is no fix, because it
cuts the gradient through the keys and values. Upstream merged that change and then reverted it, in
https://github.com/huggingface/transformers/pull/43923.

Upstream: in transformers 4.48.3, the writes are on lines 1209 and 1210 of transformers/cache_utils.py. They
keep the cache at a fixed address on purpose, so the change belongs in the caller.
"""

# /// script
# requires-python = ">=3.10,<3.13"
# dependencies = ["torch==2.5.1", "numpy", "transformers==4.48.3"]
#
# [tool.gradcase]
# format = 1
# title = "torch.func.grad refuses a model of transformers that writes to a StaticCache made outside the function"
# report = "https://github.com/huggingface/transformers/pull/43041"
# library = "transformers"
# kind = "misuse"
# affects = "transformers.StaticCache"
# mechanism = "func-transform"
#
# [tool.gradcase.full]
# pypi = ["transformers==4.48.3; python_version >= '3.9'", "transformers==4.30.2; python_version < '3.9'"]
# without = ["hf-xet"]
# needs = ["torch.func.grad", "torch._dynamo.mark_static_address"]
# error = { type = "RuntimeError", match = 'in-place operation \(aten::index_copy_\) that would mutate a captured Tensor', phase = "forward" }
# write = { file = "transformers/cache_utils.py", line = 1209, source = "k_out.index_copy_(2, cache_position, key_states)" }
# expect = [
#   { torch = "<2.1", repro = "n/a", fix = "n/a", reason = "StaticCache calls mark_static_address, which came in torch 2.1" },
#   { repro = "bug" },
# ]
#
# [tool.gradcase.minimal]
# needs = ["torch.func.grad"]
# error = { type = "RuntimeError", match = 'in-place operation \(aten::index_copy_\) that would mutate a captured Tensor', phase = "forward" }
# write = { source = "cache.index_copy_(" }
# expect = [
#   { torch = "<2.0", repro = "n/a", fix = "n/a", reason = "torch.func came in torch 2.0" },
#   { repro = "bug" },
# ]
# ///

import importlib.util
import unittest

import torch

LENGTH, WIDTH = 3, 8


def under_func_grad(device, encode, new_cache, fixed):
    if not hasattr(torch, "func"):
        raise unittest.SkipTest("torch.func came in torch 2.0")
    embeddings, target = torch.randn(2, 1, LENGTH, WIDTH).to(device)

    def step():
        outer_cache = new_cache()

        def loss(embeddings):
            if fixed:
                cache = new_cache()
            else:
                cache = outer_cache
            return (encode(embeddings, cache) * target).sum()

        return torch.func.grad(loss)(embeddings)

    return {"step": step}


def under_autograd(device, encode):
    embeddings, target = torch.randn(2, 1, LENGTH, WIDTH).to(device)

    def step():
        leaf = embeddings.clone().requires_grad_()
        return torch.autograd.grad((encode(leaf) * target).sum(), leaf)[0]

    return {"step": step}


def llama(device):
    from transformers.models.llama.modeling_llama import LlamaConfig, LlamaModel

    config = LlamaConfig(
        vocab_size=8,
        hidden_size=WIDTH,
        intermediate_size=8,
        num_hidden_layers=1,
        num_attention_heads=2,
        initializer_range=0.5,
        attn_implementation="eager",
    )
    return LlamaModel(config).to(device).eval().requires_grad_(False)


def build(device, fixed):
    from transformers import StaticCache

    model = llama(device)

    def new_cache():
        return StaticCache(
            model.config, max_batch_size=1, max_cache_len=LENGTH, device=device, dtype=model.dtype
        )

    def encode(embeddings, cache):
        return model(inputs_embeds=embeddings, past_key_values=cache).last_hidden_state

    return under_func_grad(device, encode, new_cache, fixed)


def repro(device):
    return build(device, fixed=False)


def fix(device):
    return build(device, fixed=True)


def reference(device):
    model = llama(device)
    return under_autograd(device, lambda x: model(inputs_embeds=x, use_cache=False).last_hidden_state)


def attend(queries, keys):
    return (queries @ keys.transpose(1, 2)).softmax(dim=2) @ keys


def attend_through_cache(tokens, cache):
    cache.index_copy_(1, torch.arange(LENGTH).to(tokens.device), tokens)
    return attend(tokens, cache)


def build_minimal(device, fixed):
    def new_cache():
        return torch.zeros(1, LENGTH, WIDTH).to(device)

    return under_func_grad(device, attend_through_cache, new_cache, fixed)


def minimal_repro(device):
    return build_minimal(device, fixed=False)


def minimal_fix(device):
    return build_minimal(device, fixed=True)


def minimal_reference(device):
    return under_autograd(device, lambda tokens: attend(tokens, tokens))


if __name__ == "__main__":
    build_repro = repro
    if not importlib.util.find_spec("transformers"):
        print("The full level needs transformers 4.48.3, so the minimal level runs.")
        build_repro = minimal_repro
    torch.manual_seed(0)
    try:
        build_repro("cpu")["step"]()
        print(f"torch {torch.__version__}: this release does not have the bug")
    except (ImportError, unittest.SkipTest) as error:
        print(f"torch {torch.__version__}: cannot run here: {error}")
    except RuntimeError as error:
        if "would mutate a captured Tensor" not in str(error):
            raise
        print(f"torch {torch.__version__}: reproduced: {error}")
