"""One dropout mask for one seed, in place or not."""

from __future__ import annotations

from typing import Any

import torch

from gradcase.guest.torch_api.operators import HIDDEN_FUNCTIONS, replace_operator
from gradcase.guest.torch_api.patches import Patches


def share_masks(patches: Patches, device: str = "cuda") -> None:
    """On CUDA, the out-of-place form has a fused kernel, which draws other numbers.

    That form is left alone. The in-place form multiplies its input by a noise tensor, which it saves. It
    still does, and only the noise now comes from the fused kernel.
    """
    in_place = HIDDEN_FUNCTIONS.dropout_

    def dropout_(input: Any, p: float, train: bool) -> Any:
        if input.device.type != device or not train or not 0 < p < 1:
            return in_place(input, p, train)
        return input.mul_(HIDDEN_FUNCTIONS.dropout(torch.ones_like(input), p, True))

    for owner in (torch, HIDDEN_FUNCTIONS):
        replace_operator(patches, owner, "dropout_", dropout_)
