"""The decoder of Moonshine Streaming adds position embeddings to the encoder's output with `+=`. That output
belongs to the caller, who may pass it again as `encoder_outputs`, for example to score several transcripts of
one recording. The first call is right, the second sees the positions twice, and so on. Nothing is raised.
`generate(use_cache=False)` drifts in the same way from its second token. With the cache, the keys and values
of the first step are kept, which hides the bug.

Fix: give each call its own clone of `last_hidden_state`, and generate with the cache. The bug is measured in
transformers 5.2.0 to 5.27.1.

Upstream: in transformers 5.27.1, the write is on line 824 of
`transformers/models/moonshine_streaming/modeling_moonshine_streaming.py`. Add out of place, in the modular file
from which that one is generated. No report to transformers was found, but the tests of an ONNX exporter
describe the write and work around it (https://github.com/onnxruntime/mobius,
`tests/moonshine_streaming_integration_test.py`).
"""

# /// script
# requires-python = ">=3.11,<3.13"
# dependencies = ["torch==2.7.1", "numpy", "transformers==5.27.1"]
#
# [tool.gradcase]
# format = 1
# title = "Moonshine Streaming in transformers adds its position embeddings to the encoder's output again on each call"
# library = "transformers"
# kind = "defect"
# affects = "transformers.MoonshineStreamingForConditionalGeneration"
# mechanism = "aliasing"
# patch = [
#   { file = "transformers/models/moonshine_streaming/modular_moonshine_streaming.py", old = "encoder_hidden_states += ", new = "encoder_hidden_states = encoder_hidden_states + " },
#   { file = "transformers/models/moonshine_streaming/modeling_moonshine_streaming.py", old = "encoder_hidden_states += ", new = "encoder_hidden_states = encoder_hidden_states + " },
# ]
#
# [tool.gradcase.full]
# pypi = ["transformers==5.27.1"]
# without = ["hf-xet", "typer"]
# silent = "values"
# write = { file = "transformers/models/moonshine_streaming/modeling_moonshine_streaming.py", line = 824, source = "encoder_hidden_states += position_embeddings.to(encoder_hidden_states.device)" }
# expect = [{ repro = "bug" }]
#
# [tool.gradcase.minimal]
# silent = "values"
# write = { source = "encoded += self.positions" }
# expect = [{ repro = "bug" }]
# ///

import dataclasses
import importlib.util

import torch
from torch import nn

TRANSCRIPTS = [[1, 4, 5], [1, 6, 3]]


def transcripts(device):
    return [torch.tensor([tokens]).to(device) for tokens in TRANSCRIPTS]


def model_and_audio(device):
    from transformers import MoonshineStreamingConfig, MoonshineStreamingForConditionalGeneration

    sizes = {"hidden_size": 10, "intermediate_size": 8, "num_hidden_layers": 1}
    sizes.update(num_attention_heads=1, num_key_value_heads=1)
    encoder = {**sizes, "sliding_windows": [[4, 0]]}
    config = MoonshineStreamingConfig(
        encoder_config=encoder, vocab_size=8, max_position_embeddings=8, **sizes
    )
    model = MoonshineStreamingForConditionalGeneration(config).eval()
    for parameter in model.parameters():
        nn.init.normal_(parameter, std=0.5)
    return model.to(device), torch.randn(1, 1280).to(device)


def with_transformers(device, fixed):
    model, audio = model_and_audio(device)

    @torch.no_grad()
    def step():
        encoded = model.get_encoder()(audio)
        logits = []
        for tokens in transcripts(device):
            if fixed:
                given = dataclasses.replace(encoded, last_hidden_state=encoded.last_hidden_state.clone())
            else:
                given = encoded
            logits.append(model(encoder_outputs=given, decoder_input_ids=tokens).logits)
        return torch.cat(logits)

    return {"step": step}


def repro(device):
    return with_transformers(device, fixed=False)


def fix(device):
    return with_transformers(device, fixed=True)


def reference(device):
    model, audio = model_and_audio(device)

    @torch.no_grad()
    def step():
        return torch.cat([model(audio, decoder_input_ids=tokens).logits for tokens in transcripts(device)])

    return {"step": step}


class Decoder(nn.Module):
    def __init__(self, fixed):
        super().__init__()
        self.fixed = fixed
        self.positions = nn.Parameter(torch.randn(5, 4))
        self.words = nn.Embedding(8, 4)

    def forward(self, tokens, encoded):
        if self.fixed:
            encoded = encoded + self.positions
        else:
            encoded += self.positions
        return (self.words(tokens) @ encoded.t()).softmax(dim=-1) @ encoded


def with_torch_alone(device, fixed):
    decoder, frames = Decoder(fixed).to(device), torch.randn(5, 4).to(device)

    @torch.no_grad()
    def step():
        encoded = frames.tanh()
        return torch.cat([decoder(tokens, encoded) for tokens in transcripts(device)])

    return {"step": step}


def minimal_repro(device):
    return with_torch_alone(device, fixed=False)


def minimal_fix(device):
    return with_torch_alone(device, fixed=True)


def minimal_reference(device):
    decoder, frames = Decoder(fixed=False).to(device), torch.randn(5, 4).to(device)

    @torch.no_grad()
    def step():  # one call for all transcripts
        return decoder(torch.cat(transcripts(device)), frames.tanh())

    return {"step": step}


def result(build):
    torch.manual_seed(0)
    return build("cpu")["step"]()


if __name__ == "__main__":
    sides = repro, reference
    if not importlib.util.find_spec("transformers"):
        print("The full level needs transformers 5.27.1. This is the minimal level.")
        sides = minimal_repro, minimal_reference
    found, right = map(result, sides)
    error = ((found - right)[1].norm() / right[1].norm()).item()
    if error < 1e-5:
        print(f"torch {torch.__version__}: this release does not have the bug")
    else:
        print(f"torch {torch.__version__}: reproduced: the second call's result is off by {error:.1%}")
