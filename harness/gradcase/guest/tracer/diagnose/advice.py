"""What to do about each mechanism."""

from __future__ import annotations

from typing import Collection

from gradcase.base.places import Place
from gradcase.guest.tracer.diagnose.rewriting import out_of_place
from gradcase.guest.tracer.watch.frames import Stack

FOR_MECHANISM = {
    "step-before-backward": (
        "Step after the last backward that uses these weights, or run the forward again after the step."
    ),
    "recurrent-state": (
        "Detach the carried state between iterations (state = state.detach()), and drop retain_graph=True."
    ),
    "ddp-buffer": (
        "DDP broadcasts its buffers at each forward. Pass broadcast_buffers=False, run backward before the "
        "next forward, or join the inputs into one forward."
    ),
    "inference-tensor": "Clone the tensor outside inference mode, or make it under torch.no_grad() instead.",
    "overlapping-memory": "Give the tensor memory of its own first, with .clone().",
    "func-transform": (
        "Pass the tensor to the transformed function as an argument, or keep it unchanged (for BatchNorm, "
        "track_running_stats=False or eval mode)."
    ),
}
# What else would do, besides not writing in place.
_ALTERNATIVES = {
    "multi-output-view": "Or take the view by indexing, which allows writes.",
    "no-grad-view": "Or take the view by indexing, in the same grad mode as the write.",
    "custom-function-view": "Or return a clone from the custom Function.",
    "hook": "Or use a tensor hook (Tensor.register_hook) in place of the module's backward hook.",
    "dtype": "Or convert the operand to the tensor's dtype.",
}
_FOR_PARAMETER = "If this sets or updates a parameter, do it under torch.no_grad()."
FOR_HIDDEN_WRITE = "Write to a copy, or move the write to after the backward pass."
FOR_UNKNOWN_WRITE = "Look for an in-place operation on that tensor, and write to a clone there."


def for_write(mechanism: str, stack: Stack, module_name: str | None, methods: Collection[str | None]) -> str:
    if mechanism in FOR_MECHANISM:
        return FOR_MECHANISM[mechanism]
    remedy = _remedy(stack, stack.outside_torch, module_name, methods)
    if mechanism == "leaf":
        return f"{_FOR_PARAMETER}\nIf not, {remedy[0].lower()}{remedy[1:]}"
    alternative = _ALTERNATIVES.get(mechanism)
    return f"{remedy}\n{alternative}" if alternative else remedy


def _remedy(stack: Stack, write: Place, module_name: str | None, methods: Collection[str | None]) -> str:
    module = stack.module() if stack.module else None
    by_operator = any(str(method).startswith("__") for method in methods)
    if module is not None and vars(module).get("inplace") is True and not by_operator:
        return f"Set inplace=False on {module_name}."
    # torch writes a few of Tensor's own operators in Python.
    in_a_function = stack.in_torch and not stack.in_torch.file.endswith("tensor.py")
    code = out_of_place(write, [None] if in_a_function else methods)
    if code:
        return f"Write it out of place: {code}"
    return "Compute a new tensor here, or write to a clone."
