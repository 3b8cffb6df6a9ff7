# /// script
# requires-python = "<3.10"
# dependencies = ["torch", "torchaudio==0.8.1"]
#
# [tool.gradcase]
# format = 1
# title = "TimeMasking masks the caller's spectrogram as well as the one that it returns"
# report = "https://github.com/pytorch/audio/issues/1478"
# library = "torchaudio"
# mechanism = "aliasing"
#
# [tool.gradcase.full]
# pypi = ["torchaudio==0.8.1"]
# fix_pypi = ["torchaudio==0.9.0"]
# silent = "values"
# expect = [
#   { torch = ">=1.12", repro = "n/a", fix = "n/a", reason = "torchaudio 0.8.1 has no build for Python 3.10 or newer" },
#   { repro = "bug" },
# ]
#
# [tool.gradcase.minimal]
# silent = "values"
# expect = [{ repro = "bug" }]
# ///
"""`TimeMasking` in torchaudio 0.8.1 reshapes its input and assigns to a band of the result. `reshape`
returns a view where it can, so the band is wiped from the caller's spectrogram too. A clean target is then
no longer clean, and a cached spectrogram loses another band in each epoch.

Fix: upgrade to torchaudio 0.9.0, which masks out of place, or pass it a clone.

torchaudio's compiled extension fits one build of torch only, and masking never calls it. It is hidden here,
so torchaudio runs as it does when built without one.
"""

import sys

import torch


def build(device, mask):
    spectrogram = (1 + torch.rand(1, 2, 40)).to(device)
    results = []

    def step():
        torch.manual_seed(0)  # the band's width is drawn at random, and may be zero
        results.append(mask(spectrogram))
        return spectrogram

    return {"step": step, "check": lambda: results[0].eq(0).any() and results[0].ne(0).any()}


def repro(device):
    sys.modules.setdefault("torchaudio._torchaudio", None)
    from torchaudio.transforms import TimeMasking

    return build(device, TimeMasking(time_mask_param=30))


def reference(device):
    return build(device, lambda spectrogram: spectrogram * torch.arange(40).ge(10).to(device))


def minimal_repro(device):
    def mask(spectrogram):
        frames = spectrogram.reshape(-1, 40)
        frames[:, :10] = 0
        return frames.reshape(spectrogram.shape)

    return build(device, mask)


def minimal_fix(device):
    def mask(spectrogram):
        return spectrogram.masked_fill(torch.arange(40).lt(10).to(device), 0)

    return build(device, mask)


minimal_reference = reference


if __name__ == "__main__":
    for variant in (repro, minimal_repro, minimal_fix):
        torch.manual_seed(0)
        print(variant.__name__, "wipes", variant("cpu")["step"]().eq(0).sum().item(), "values of its input")
