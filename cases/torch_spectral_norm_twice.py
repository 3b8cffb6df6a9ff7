# /// script
# dependencies = ["torch"]
#
# [tool.gradcase]
# format = 1
# title = "A second forward through parametrizations.spectral_norm overwrites the vectors that the first saved"
# report = "https://github.com/pytorch/pytorch/issues/66363"
# upstream_fix = "https://github.com/pytorch/pytorch/pull/62293"
# library = "torch"
# mechanism = "saved-input"
#
# [tool.gradcase.full]
# needs = ["torch.nn.utils.parametrizations.spectral_norm"]
# error = { type = "RuntimeError", match = "FloatTensor \\[\\d+\\]\\] is at version 1; expected version 0", phase = "backward" }
# expect = [
#   { torch = "<1.9", repro = "n/a", fix = "n/a", reason = "nn.utils.parametrizations came with torch 1.9" },
#   { torch = "<1.10", repro = "bug" },
# ]
# ///
"""In training, each forward through a spectrally normalised layer refines two vectors, `u` and `v`, in
place, and then saves them for the backward pass. In torch 1.9, `parametrizations.spectral_norm` saves the
very tensors that the next forward refines. A discriminator that scores real and fake samples before one
backward therefore fails.

Fix: upgrade to torch 1.10, or use the older `nn.utils.spectral_norm`, which saves copies.
"""

import torch
from torch import nn


def build(device, spectral_norm):
    real, fake = torch.randn(2, 5, 4).to(device)
    # With one output, the power iteration is exact at once, so finite differences can judge the gradient.
    critic = spectral_norm(nn.Linear(4, 1, bias=False).to(device))

    def step():
        real_score = critic(real).mean()
        fake_score = critic(fake).mean()
        loss = fake_score - real_score
        loss.backward()
        return loss

    return {"leaves": list(critic.parameters()), "step": step}


def repro(device):
    from torch.nn.utils.parametrizations import spectral_norm

    return build(device, spectral_norm)


def fix(device):
    return build(device, nn.utils.spectral_norm)


if __name__ == "__main__":
    for variant in (repro, fix):
        torch.manual_seed(0)
        try:
            print(variant.__name__, "gives", variant("cpu")["step"]())
        except RuntimeError as error:
            print(variant.__name__, "fails:", error)
