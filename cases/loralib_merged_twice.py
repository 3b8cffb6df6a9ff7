"""On `eval()`, a loralib layer adds its low-rank adapter onto its frozen weight, in place, and notes that in
a plain attribute. A whole `state_dict` that is saved after validation holds the merged weight, but not the
note. A new model starts in training mode, so after loading, its `eval()` adds the adapter again. Nothing is
raised, and the restored model applies its fine-tuning twice. ESPnet met this too:
https://github.com/espnet/espnet/pull/5722

Fix: load a checkpoint in the mode in which it was saved, here by calling `eval()` first. Layers that are
built with `merge_weights=False` never write to their weight, and can be saved and loaded in either mode. The
bug is measured in loralib 0.1.0 to 0.1.2.

Upstream: in loralib 0.1.2, line 140 of loralib/layers.py merges the adapter of `Linear`. Save the weight
without the adapter, and take the adapter out while a state is loaded. The patch does so for `Linear`, and the
other layers need the same. It does not repair a checkpoint that was saved merged.
"""

# /// script
# requires-python = ">=3.10,<3.13"
# dependencies = ["torch==2.5.1", "loralib==0.1.2", "numpy"]
#
# [tool.gradcase]
# format = 1
# title = "loralib's eval adds the adapter onto a loaded weight that already contains it"
# report = "https://github.com/microsoft/LoRA/issues/190"
# library = "loralib"
# kind = "defect"
# affects = "loralib.Linear"
# mechanism = "repeated-update"
# patch = [{ file = "loralib/layers.py", old = "zeros_(self.lora_B)\n\n    def train(self, mode: bool", new = "zeros_(self.lora_B)\n\n    def _save_to_state_dict(self, destination, prefix, keep_vars):\n        super()._save_to_state_dict(destination, prefix, keep_vars)\n        if self.merged and self.r > 0:\n            update = (self.lora_B @ self.lora_A).detach() * self.scaling\n            destination[prefix + 'weight'] = self.weight.data - (update.T if self.fan_in_fan_out else update)\n\n    def _load_from_state_dict(self, *args):\n        mode = self.training\n        self.train()\n        super()._load_from_state_dict(*args)\n        self.train(mode)\n\n    def train(self, mode: bool" }]
#
# [tool.gradcase.full]
# pypi = ["loralib==0.1.2"]
# silent = "values"
# write = { file = "loralib/layers.py", line = 140, source = "self.weight.data += T(self.lora_B @ self.lora_A) * self.scaling" }
# expect = [{ repro = "bug" }]
#
# [tool.gradcase.minimal]
# silent = "values"
# write = { source = "self.weight.data += " }
# expect = [{ repro = "bug" }]
# ///

import importlib.util

import torch
from torch import nn


def fine_tuned(device, new_layer):
    layer = new_layer()
    nn.init.normal_(layer.lora_B)
    return layer.to(device), torch.randn(2, 4).to(device)


def build(device, new_layer, fixed):
    trained, x = fine_tuned(device, new_layer)
    trained.eval()
    checkpoint = trained.state_dict()

    def step():
        restored = new_layer().to(device)
        if fixed:
            restored.eval()
            restored.load_state_dict(checkpoint)
        else:
            restored.load_state_dict(checkpoint)
            restored.eval()
        return restored(x)

    return {"step": step}


def without_merging(device, new_layer):
    layer, x = fine_tuned(device, new_layer)
    return {"step": lambda: x @ layer.weight.T + layer.bias + x @ layer.lora_A.T @ layer.lora_B.T}


def loralib_linear():
    import loralib

    return loralib.Linear(4, 3, r=2, lora_alpha=2)


def repro(device):
    return build(device, loralib_linear, fixed=False)


def fix(device):
    return build(device, loralib_linear, fixed=True)


def reference(device):
    return without_merging(device, loralib_linear)


class AdaptedLinear(nn.Linear):
    def __init__(self):
        super().__init__(4, 3)
        self.lora_A = nn.Parameter(torch.randn(2, 4))
        self.lora_B = nn.Parameter(torch.zeros(3, 2))

    def train(self, mode=True):
        if mode != self.training:
            self.weight.data += (-1 if mode else 1) * self.lora_B @ self.lora_A
        return super().train(mode)

    def forward(self, x):
        output = super().forward(x)
        return output + x @ self.lora_A.T @ self.lora_B.T if self.training else output


def minimal_repro(device):
    return build(device, AdaptedLinear, fixed=False)


def minimal_fix(device):
    return build(device, AdaptedLinear, fixed=True)


def minimal_reference(device):
    return without_merging(device, AdaptedLinear)


if __name__ == "__main__":
    builders = repro, reference
    if not importlib.util.find_spec("loralib"):
        print("The full level needs loralib 0.1.2, so the minimal level runs.")
        builders = minimal_repro, minimal_reference
    results = []
    for builder in builders:
        torch.manual_seed(0)
        results.append(builder("cpu")["step"]())
    found, right = results
    if torch.allclose(found, right, atol=1e-6):
        print(f"torch {torch.__version__}: this release does not have the bug")
    else:
        print(
            f"torch {torch.__version__}: reproduced: the restored layer is off by up to {(found - right).abs().max():.4f}"
        )
