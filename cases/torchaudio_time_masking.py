"""`TimeMasking` in torchaudio 0.8.1 reshapes its input and assigns to a band of the result. `reshape`
returns a view where it can, so the band is wiped from the caller's spectrogram too, and nothing is raised. A
clean target is then no longer clean, and a cached spectrogram loses another band in each epoch.

Fix: upgrade to torchaudio 0.9.0, which masks out of place, or pass it a clone. The bug is measured in
torchaudio 0.4.0 to 0.8.1.

Upstream: in torchaudio 0.8.1, the writes are in `mask_along_axis`, at `torchaudio/functional/functional.py`,
lines 649 and 651. Replace both assignments with `masked_fill`, and return its result.

torchaudio's compiled extension fits one build of torch only, and masking never calls it. It is hidden here,
and the three operators that the import looks up are placeholders that raise if they are called. Both releases
have wheels only up to Python 3.9, so a later Python gets the Python files of those wheels.
"""

# /// script
# requires-python = ">=3.8,<3.10"
# dependencies = ["torch==1.8.1", "numpy<1.24", "torchaudio==0.8.1"]
#
# [tool.gradcase]
# format = 1
# title = "torchaudio's TimeMasking masks the caller's spectrogram as well as the one that it returns"
# report = "https://github.com/pytorch/audio/issues/1478"
# library = "torchaudio"
# kind = "defect"
# affects = "torchaudio.transforms.TimeMasking"
# mechanism = "aliasing"
# share_imports = false
#
# [tool.gradcase.full]
# pypi = ["torchaudio==0.8.1"]
# fix_pypi = ["torchaudio==0.9.0"]
# python_part = ["torchaudio"]
# silent = "values"
# write = { file = "torchaudio/functional/functional.py", line = 651, source = "specgram[:, :, mask_start:mask_end] = mask_value" }
# expect = [{ repro = "bug" }]
#
# [tool.gradcase.minimal]
# silent = "values"
# write = { source = "frames[:, band] = 0" }
# expect = [{ repro = "bug" }]
# ///

import importlib.util
import sys

import torch
from torch import nn


class MaskFrames(nn.Module):
    def __init__(self, fixed):
        super().__init__()
        self.fixed = fixed

    def forward(self, spectrogram):
        frames = spectrogram.reshape(-1, 40)
        band = torch.arange(40).lt(10).to(frames.device)
        if self.fixed:
            frames = frames.masked_fill(band, 0)
        else:
            frames[:, band] = 0
        return frames.reshape(spectrogram.shape)


def augment(device, mask):
    spectrogram = (1 + torch.rand(1, 2, 40)).to(device)
    wiped = []

    def step():
        torch.manual_seed(0)  # the band's width is drawn at random, and may be zero
        wiped.append(mask(spectrogram).eq(0).sum().item())
        return spectrogram

    return {"step": step, "check": lambda: 0 < wiped[0] < spectrogram.numel()}


def refuse(*args):
    raise NotImplementedError("a compiled operator of torchaudio was called")


def repro(device):
    if "torchaudio" not in sys.modules:
        sys.modules["torchaudio._torchaudio"] = None
        for name in ("_lfilter", "_lfilter_core_loop", "_overdrive_core_loop"):
            setattr(torch.ops.torchaudio, name, refuse)
    from torchaudio.transforms import TimeMasking

    return augment(device, TimeMasking(time_mask_param=30))


def reference(device):
    return augment(device, lambda spectrogram: spectrogram * torch.arange(40).ge(10).to(device))


def minimal_repro(device):
    return augment(device, MaskFrames(fixed=False))


def minimal_fix(device):
    return augment(device, MaskFrames(fixed=True))


minimal_reference = reference


if __name__ == "__main__":
    build = repro
    if not importlib.util.find_spec("torchaudio"):
        print("The full level needs torchaudio 0.8.1. This is the minimal level.")
        build = minimal_repro
    torch.manual_seed(0)
    try:
        found = build("cpu")["step"]().eq(0).sum().item()
    except (ImportError, AttributeError) as error:
        print(f"torch {torch.__version__}: cannot run here: {error}")
    else:
        torch.manual_seed(0)
        right = reference("cpu")["step"]().eq(0).sum().item()
        if found == right:
            print(f"torch {torch.__version__}: this release does not have the bug ({found} against {right})")
        else:
            print(
                f"torch {torch.__version__}: reproduced: the input has {found} zeros, and should have {right}"
            )
