"""CTRL multiplies its token embeddings by the square root of their width, with `*=`. That is harmless when it
has looked them up from `input_ids`. Given `inputs_embeds`, it scales the caller's tensor. Nothing is raised
and the first result is right, but each further call on that tensor starts from larger embeddings. If the
tensor is a leaf that requires grad, as in gradient attribution, torch refuses the write instead.

Fix: pass `inputs_embeds.clone()`. transformers 5.27.1 still has the write. The bug is measured in
transformers 2.2.0 to 5.27.1; the case cannot run on the releases before.

Upstream: in transformers 4.30.2, the write is on line 457 of transformers/models/ctrl/modeling_ctrl.py.
Assign the product instead. An unmerged change, https://github.com/huggingface/transformers/pull/47742, lists
further models that write to their arguments.
"""

# /// script
# requires-python = ">=3.8,<3.11"
# dependencies = ["torch==1.13.1", "transformers==4.30.2", "huggingface-hub==0.16.4", "numpy<2"]
#
# [tool.gradcase]
# format = 1
# title = "CTRL in transformers scales the caller's inputs_embeds in place, so a second call gives another result"
# report = "https://github.com/huggingface/transformers/issues/47741"
# library = "transformers"
# kind = "defect"
# affects = "transformers.CTRLModel"
# mechanism = "aliasing"
# patch = [{ file = "transformers/models/ctrl/modeling_ctrl.py", old = "inputs_embeds *= ", new = "inputs_embeds = inputs_embeds * " }]
#
# [tool.gradcase.full]
# pypi = ["transformers==4.30.2", "huggingface-hub==0.16.4"]
# without = ["tokenizers"]
# silent = "values"
# write = { file = "transformers/models/ctrl/modeling_ctrl.py", line = 457, source = "inputs_embeds *= np.sqrt(self.d_model_size)" }
# expect = [{ repro = "bug" }]
#
# [tool.gradcase.minimal]
# silent = "values"
# write = { source = "embeddings *= 2" }
# expect = [{ repro = "bug" }]
# ///

import importlib.util

import torch
from torch import nn


def ctrl_and_ids(device):
    from transformers import CTRLConfig, CTRLModel

    config = CTRLConfig(vocab_size=8, n_positions=8, n_embd=4, dff=8, n_layer=1, n_head=2)
    return CTRLModel(config).to(device).eval().requires_grad_(False), torch.tensor([[1, 2, 3]]).to(device)


def twice(encode):
    return {"step": lambda: {"first": encode(), "second": encode()}}


def build(device, fixed):
    model, ids = ctrl_and_ids(device)
    embeddings = model.get_input_embeddings()(ids)

    def encode():
        if fixed:
            output = model(inputs_embeds=embeddings.clone())
        else:
            output = model(inputs_embeds=embeddings)
        return output[0]

    return twice(encode)


def repro(device):
    return build(device, fixed=False)


def fix(device):
    return build(device, fixed=True)


def reference(device):
    model, ids = ctrl_and_ids(device)
    return twice(lambda: model(input_ids=ids)[0])


class AddPositions(nn.Module):
    def __init__(self, fixed):
        super().__init__()
        self.fixed = fixed
        self.register_buffer("positions", torch.randn(3, 4))

    def forward(self, embeddings):
        if self.fixed:
            embeddings = embeddings * 2
        else:
            embeddings *= 2
        return embeddings + self.positions


def build_minimal(device, fixed):
    model = AddPositions(fixed).to(device)
    embeddings = torch.randn(3, 4).to(device)
    return twice(lambda: model(embeddings))


def minimal_repro(device):
    return build_minimal(device, fixed=False)


def minimal_fix(device):
    return build_minimal(device, fixed=True)


def minimal_reference(device):
    positions = torch.randn(3, 4).to(device)
    embeddings = torch.randn(3, 4).to(device)
    return twice(lambda: positions.add(embeddings, alpha=2))


if __name__ == "__main__":
    sides = repro, reference
    if not importlib.util.find_spec("transformers"):
        print("The full level needs transformers 4.30.2, so the minimal level runs.")
        sides = minimal_repro, minimal_reference
    results = []
    for side in sides:
        torch.manual_seed(0)
        results.append(side("cpu")["step"]()["second"])
    found, right = results
    gap = (found - right).abs().max()
    if gap < 1e-5:
        print(f"torch {torch.__version__}: this release does not have the bug")
    else:
        print(f"torch {torch.__version__}: reproduced: the second result is off by up to {gap:.2g}")
