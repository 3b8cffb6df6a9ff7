# /// script
# requires-python = "<3.12"  # for the wheels of its tokenizers
# dependencies = ["torch", "transformers==4.29.2", "huggingface-hub==0.16.4"]
#
# [tool.gradcase]
# format = 1
# title = "In eval mode, RWKV stores its new recurrent state over the one that backward needs"
# report = "https://github.com/huggingface/transformers/issues/23653"
# library = "transformers"
# mechanism = "recurrent-state"
#
# [tool.gradcase.full]
# pypi = ["transformers==4.29.2", "huggingface-hub==0.16.4"]
# without = ["tokenizers"]
# error = { type = "RuntimeError", match = "output 0 of (AsStrided|Select).* is at version \\d; expected version \\d", phase = "backward" }
# expect = [{ repro = "bug" }]
#
# [tool.gradcase.minimal]
# error = { type = "RuntimeError", match = "output 0 of (AsStrided|Select).* is at version \\d; expected version \\d", phase = "backward" }
# expect = [{ repro = "bug" }]
# ///
"""In eval mode, which is how `from_pretrained` leaves a model, RWKV caches its recurrent state. All layers
share the cache's tensors: each reads its own slice, multiplies by it, and assigns the new state to that
slice. The multiplication had saved the old one for the backward pass.

Fix: pass `use_cache=False`, or call `model.train()`, which turns the cache off by default. In your own
recurrent layer, clone the slice that you read, or return a new state.
"""

import torch


def rwkv(device, **options):
    from transformers.models.rwkv import modeling_rwkv

    # Given a GPU and a compiler, RWKV builds a kernel of its own, whose backward has another bug.
    modeling_rwkv.is_ninja_available = lambda: False
    config = modeling_rwkv.RwkvConfig(vocab_size=8, hidden_size=4, num_hidden_layers=2)
    model = modeling_rwkv.RwkvModel(config).to(device).eval()
    ids = torch.randint(8, (2, 5)).to(device)
    target = torch.randn(2, 5, 4).to(device)

    def step():
        loss = (model(ids, **options).last_hidden_state - target).square().sum()
        loss.backward()
        return loss

    # RWKV rounds its keys to single precision, so finite differences serve only for what feeds no key.
    last = model.blocks[-1].attention
    return {"leaves": [last.value.weight, last.time_decay], "step": step}


def repro(device):
    return rwkv(device)


def fix(device):
    return rwkv(device, use_cache=False)


def recurrence(device, read):
    tokens = torch.randn(5, 4).to(device).requires_grad_()
    decays = torch.rand(2, 4).to(device).requires_grad_()

    def step():
        cache, sequence = torch.zeros(4, 2).to(device), tokens
        for layer, decay in enumerate(decays):
            state, outputs = read(cache[:, layer]), []
            for token in sequence:
                state = decay * state + token
                outputs.append(state.tanh())
            cache[:, layer] = state
            sequence = torch.stack(outputs)
        loss = sequence.square().sum()
        loss.backward()
        return loss

    return {"leaves": [tokens, decays], "step": step}


def minimal_repro(device):
    return recurrence(device, lambda state: state)


def minimal_fix(device):
    return recurrence(device, lambda state: state.clone())


if __name__ == "__main__":
    for variant in (repro, fix):
        torch.manual_seed(0)
        try:
            print(variant.__name__, "gives", variant("cpu")["step"]())
        except RuntimeError as error:
            print(variant.__name__, "fails:", error)
