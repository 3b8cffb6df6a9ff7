"""torch's error for a saved tensor that has changed. Hooks switch its check off, so the tracer raises it."""

from __future__ import annotations

import re
from typing import Any

import torch

from gradcase.base.torch_errors import ANOMALY_HINT, OVERWRITTEN_OPENING

_OLD_TYPES = ("Byte", "Char", "Double", "Float", "Half", "Int", "Long", "Short")


def unwrap(error: BaseException) -> bool:
    """Older releases quote an exception from a hook inside a new one. Give that the first one's text."""
    quoted = re.match(f"RuntimeError: ({OVERWRITTEN_OPENING}.*)\n\nAt:\n", str(error))
    if quoted:
        error.args = (quoted[1],)
    return bool(quoted)


class VersionError:
    """Learns this release's wording from a real error. Make it before any hook is in force."""

    def __init__(self) -> None:
        with torch.inference_mode(False), torch.enable_grad(), torch.autograd.set_detect_anomaly(False):
            result = torch.ones(1, device="cpu", requires_grad=True).exp()
            result.detach().zero_()
            try:
                result.grad_fn._saved_result  # noqa: B018 (reading it runs the check)
            except RuntimeError as error:
                self._sample = str(error)

    def for_change_in(self, tensor: Any, expected: int, output_of: str | None, position: int) -> RuntimeError:
        has_no_shape = getattr(tensor, "is_nested", False) and tensor.layout == torch.strided
        subject = f"[{type_name(tensor)} {'nested' if has_no_shape else list(tensor.shape)}]"
        node = output_of or (tensor.grad_fn and tensor.grad_fn.name())
        if node:
            if "Backward" not in self._sample.partition("is at version")[0]:  # from torch 2.13
                node = re.sub(r"Backward(0|(\d*))$", r"\2", node)
            subject += f", which is output {position} of {node},"
        hint = self._sample.partition(" instead. ")[2].split("\n")[0]
        return RuntimeError(
            f"{OVERWRITTEN_OPENING}: {subject} is at version {tensor._version}; expected version {expected} "
            f"instead. {ANOMALY_HINT if torch.is_anomaly_enabled() else hint}"
        )


def type_name(tensor: Any) -> str:
    """torch gives the Python name of its oldest types only, and the C++ name of the others."""
    name = str(tensor.type())
    scalar = name.rpartition(".")[2].replace("Tensor", "")
    device = tensor.device.type.upper()
    return name if scalar in _OLD_TYPES and device in ("CPU", "CUDA") else f"{device}{scalar}Type"
