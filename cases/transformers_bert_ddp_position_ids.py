# /// script
# requires-python = "<3.10"  # for the wheels of its tokenizers
# dependencies = ["torch", "transformers==4.5.1"]
#
# [tool.gradcase]
# format = 1
# title = "Under DDP, a second forward of BERT rewrites the position ids that the first one saved"
# report = "https://github.com/huggingface/transformers/issues/11941"
# library = "transformers"
# mechanism = "ddp-buffer"
#
# [tool.gradcase.full]
# pypi = ["transformers==4.5.1"]
# without = ["tokenizers"]
# error = { type = "RuntimeError", match = 'LongTensor \[1, \d+\]\] is at version \d+; expected version', phase = "backward" }
# expect = [{ torch = "<2.12", repro = "bug" }]
#
# [tool.gradcase.minimal]
# error = { type = "RuntimeError", match = 'LongTensor \[1, \d+\]\] is at version \d+; expected version', phase = "backward" }
# expect = [{ torch = "<2.12", repro = "bug" }]
# ///
"""BERT keeps its position ids in a buffer, and the position embedding saves a slice of it for the backward
pass. `DistributedDataParallel` copies rank 0's buffers over everyone's at the start of each forward. When
one loss needs two forwards, as with sentence pairs, the second copy counts as a write to the saved ids,
though no value changes. One rank is enough to show it. From torch 2.12, the same code passes.

Fix: pass `broadcast_buffers=False`, which is safe here because the buffer is a constant. Making BERT's own
`+=` out of place does not help: the tensor in the message holds integers.
"""

import os

import torch
from torch import distributed, nn


def train_on_pairs(device, model, positions, **options):
    if not distributed.is_initialized():
        os.environ["GLOO_SOCKET_IFNAME"] = "lo"
        distributed.init_process_group("gloo", store=distributed.HashStore(), rank=0, world_size=1)
    encode = nn.parallel.DistributedDataParallel(model, **options)
    first, second = torch.randint(1, 8, (2, 2, 5)).to(device)

    def step():
        loss = (encode(first)[0] * encode(second)[0]).sum()
        loss.backward()
        return loss

    return {"leaves": [positions.weight], "step": step}


def bert(device, **options):
    from transformers.models.bert.modeling_bert import BertConfig, BertModel

    config = BertConfig(
        vocab_size=8, hidden_size=8, intermediate_size=8, num_hidden_layers=1, num_attention_heads=2
    )
    model = BertModel(config, add_pooling_layer=False).to(device).eval()
    return train_on_pairs(device, model, model.embeddings.position_embeddings, **options)


def repro(device):
    return bert(device)


def fix(device):
    return bert(device, broadcast_buffers=False)


class Embeddings(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.positions = nn.Embedding(8, 4), nn.Embedding(16, 4)
        self.register_buffer("position_ids", torch.arange(16).unsqueeze(0))

    def forward(self, ids):
        return (self.words(ids) + self.positions(self.position_ids[:, : ids.shape[1]]),)


def minimal_repro(device):
    model = Embeddings().to(device)
    return train_on_pairs(device, model, model.positions)


def minimal_fix(device):
    model = Embeddings().to(device)
    return train_on_pairs(device, model, model.positions, broadcast_buffers=False)


if __name__ == "__main__":
    for variant in (repro, fix):
        torch.manual_seed(0)
        try:
            print(variant.__name__, "gives", variant("cpu")["step"]())
        except RuntimeError as error:
            print(variant.__name__, "fails:", error)
