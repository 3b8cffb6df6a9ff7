# /// script
# dependencies = ["torch"]
#
# [tool.gradcase]
# format = 1
# title = "3DETR's feed-forward block runs an in-place dropout on a ReLU's output"
# report = "https://github.com/facebookresearch/3detr/issues/12"
# library = "3DETR"
# mechanism = "saved-output"
# code = "reduction"
#
# [tool.gradcase.full]
# error = { type = "RuntimeError", match = "output 0 of Relu.* is at version 1; expected version 0", phase = "backward" }
# expect = [{ torch = ">=1.10", repro = "bug" }]
#
# [tool.gradcase.minimal]
# error = { type = "RuntimeError", match = "output 0 of Relu.* is at version 1; expected version 0", phase = "backward" }
# expect = [{ torch = ">=1.10", repro = "bug" }]
# ///
"""From torch 1.10, ReLU's backward keeps its result instead of its input. In 3DETR's encoder and decoder
layers, `Dropout(inplace=True)` comes right after the feed-forward ReLU, and overwrites that result.

Fix: make that one dropout out of place. The others write to tensors that nothing has saved, and may
stay in place.

3DETR is on no package registry, so the layers are our own reduction.
"""

import torch
from torch import nn

WIDTH = 256


def feed_forward(inplace):
    return nn.Sequential(nn.Linear(WIDTH, 128), nn.ReLU(), nn.Dropout(0.1, inplace), nn.Linear(128, WIDTH))


class PreNormLayer(nn.Module):
    """An encoder layer or, with a second attention over the encoder's output, a decoder layer."""

    def __init__(self, attentions, inplace):
        super().__init__()
        self.attentions = nn.ModuleList(nn.MultiheadAttention(WIDTH, 4, 0.1) for _ in range(attentions))
        self.norms = nn.ModuleList(nn.LayerNorm(WIDTH) for _ in range(attentions + 1))
        self.feed_forward = feed_forward(inplace)
        self.residual_dropout = nn.Dropout(0.1, inplace=True)

    def forward(self, x, memory=None):
        for attention, norm, source in zip(self.attentions, self.norms, (None, memory)):
            query = norm(x)
            keys = query if source is None else source
            x = x + self.residual_dropout(attention(query, keys, keys)[0])
        return x + self.residual_dropout(self.feed_forward(self.norms[-1](x)))


def train(model, inputs):
    def step():
        loss = model(*inputs).square().mean()
        loss.backward()
        return loss

    return {"leaves": inputs, "step": step}


def transformer(device, inplace):
    encoder, decoder = (PreNormLayer(attentions, inplace).to(device) for attentions in (1, 2))
    inputs = [torch.randn(length, 2, WIDTH).to(device).requires_grad_() for length in (6, 3)]
    return train(lambda points, queries: decoder(queries, encoder(points)), inputs)


def repro(device):
    return transformer(device, inplace=True)


def fix(device):
    return transformer(device, inplace=False)


def block(device, inplace):
    return train(feed_forward(inplace).to(device), [torch.randn(2, WIDTH).to(device).requires_grad_()])


def minimal_repro(device):
    return block(device, inplace=True)


def minimal_fix(device):
    return block(device, inplace=False)


if __name__ == "__main__":
    for variant in (repro, fix):
        torch.manual_seed(0)
        try:
            print(variant.__name__, "gives", variant("cpu")["step"]())
        except RuntimeError as error:
            print(variant.__name__, "fails:", error)
