"""After each of its first decoder layers, Qwen3-VL adds visual features to the image tokens, by assigning to
the layer's output. That works until the output passes through an `autograd.Function` that returns its input,
which is a common way for training code to act during the backward pass. The result is then a view made inside
that Function, and from torch 1.9 the forward pass raises:

    RuntimeError: Output 0 of PassThrough is a view and is being modified inplace. This view was created inside a custom Function (or because an input was returned as-is) and the autograd logic to handle view+inplace would override the custom backward associated with the custom Function, leading to incorrect gradients.

The report's traceback does not name its Function. The one here changes nothing in either direction.

Fix: upgrade to transformers 5.0.0, which writes to a clone. Before that release, clone the Function's output.
The bug is measured in transformers 4.57.0 to 4.57.6.

Upstream: in transformers 4.57.6, `_deepstack_process` assigns on line 882 of
transformers/models/qwen3_vl/modeling_qwen3_vl.py, and on line 994 of the file for `qwen3_vl_moe`. The `clone`
on the line before copies only what is read. Clone `hidden_states` itself.
"""

# /// script
# requires-python = ">=3.10,<3.13"
# dependencies = ["torch==2.7.1", "numpy", "transformers==4.57.6"]
#
# [tool.gradcase]
# format = 1
# title = "Qwen3-VL in transformers writes visual features into a layer's output, which a custom Function returned as a view"
# report = "https://github.com/huggingface/transformers/pull/41535"
# upstream_fix = "https://github.com/huggingface/transformers/pull/41535"
# library = "transformers"
# kind = "defect"
# affects = "transformers.Qwen3VLTextModel"
# mechanism = "custom-function-view"
#
# [tool.gradcase.full]
# pypi = ["transformers==4.57.6"]
# fix_pypi = ["transformers==5.0.0"]
# without = ["hf-xet"]
# error = { type = "RuntimeError", match = "is a view and is being modified inplace. This view was created inside a custom Function", phase = "forward" }
# write = { file = "transformers/models/qwen3_vl/modeling_qwen3_vl.py", line = 882, source = "hidden_states[visual_pos_masks, :] = local_this" }
# needs = ["torch.get_autocast_dtype"]
# expect = [
#   { torch = "<2.4", repro = "n/a", fix = "n/a", reason = "transformers 5.0 uses the autocast functions that take a device, which came in torch 2.4" },
#   { repro = "bug" },
# ]
#
# [tool.gradcase.minimal]
# error = { type = "RuntimeError", match = "is a view and is being modified inplace. This view was created inside a custom Function", phase = "forward" }
# write = { source = "hidden[is_image] = hidden[is_image] + visual" }
# expect = [{ torch = ">=1.9", repro = "bug" }]
# ///

import importlib.util

import torch
from torch import nn


class PassThrough(torch.autograd.Function):
    @staticmethod
    def forward(ctx, tensor):
        return tensor

    @staticmethod
    def backward(ctx, gradient):
        return gradient


def train(device, model, layer, encode):
    # The two releases of transformers draw their initial weights differently.
    torch.manual_seed(torch.initial_seed())
    for parameter in model.parameters():
        nn.init.normal_(parameter, std=0.5)
    model.to(device)
    layer.register_forward_hook(lambda module, inputs, output: PassThrough.apply(output))
    embeddings, target = torch.randn(2, 1, 4, 12).to(device)
    is_image = torch.tensor([[False, True, True, False]]).to(device)
    visual = torch.randn(2, 12).to(device).requires_grad_()

    def step():
        loss = (encode(embeddings, is_image, visual) - target).square().sum()
        loss.backward()
        return loss

    return {"step": step}


def repro(device):
    from transformers.models.qwen3_vl.modeling_qwen3_vl import Qwen3VLTextConfig, Qwen3VLTextModel

    config = Qwen3VLTextConfig(
        vocab_size=8,
        hidden_size=12,
        intermediate_size=8,
        num_hidden_layers=1,
        num_attention_heads=2,
        num_key_value_heads=2,
        head_dim=6,
        rope_scaling={"rope_type": "default", "rope_theta": 100.0, "mrope_section": [1, 1, 1]},
        rope_theta=100.0,
        use_cache=False,
        attn_implementation="eager",
    )
    model = Qwen3VLTextModel(config)

    def encode(embeddings, is_image, visual):
        return model(inputs_embeds=embeddings, visual_pos_masks=is_image, deepstack_visual_embeds=[visual])[0]

    return train(device, model, model.layers[0], encode)


class Decoder(nn.Module):
    def __init__(self, fixed):
        super().__init__()
        self.fixed = fixed
        self.layer = nn.Sequential(nn.Linear(12, 12), nn.LayerNorm(12))

    def forward(self, embeddings, is_image, visual):
        if self.fixed:
            hidden = self.layer(embeddings).clone()
        else:
            hidden = self.layer(embeddings)
        hidden[is_image] = hidden[is_image] + visual
        return hidden


def build_minimal(device, fixed):
    model = Decoder(fixed)
    return train(device, model, model.layer, model)


def minimal_repro(device):
    return build_minimal(device, fixed=False)


def minimal_fix(device):
    return build_minimal(device, fixed=True)


if __name__ == "__main__":
    build_repro = repro
    if not importlib.util.find_spec("transformers"):
        print("The full level needs transformers 4.57.6, so the minimal level runs.")
        build_repro = minimal_repro
    torch.manual_seed(0)
    try:
        build_repro("cpu")["step"]()
        print(f"torch {torch.__version__}: this release does not have the bug")
    except ImportError as error:
        print(f"torch {torch.__version__}: cannot run here: {error}")
    except RuntimeError as error:
        if "created inside a custom Function" not in str(error):
            raise
        print(f"torch {torch.__version__}: reproduced: {error}")
