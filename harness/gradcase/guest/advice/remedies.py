"""What to do about each mechanism."""

from __future__ import annotations

from typing import Collection

from gradcase.guest.advice.rewriting import out_of_place, shared_target
from gradcase.guest.observe.frames import Stack

FOR_MECHANISM = {
    "step-before-backward": (
        "Step after the last backward that uses these weights, and keep that loss out of their gradients "
        "with backward(inputs=...). Or run the forward again after the step, to use the new weights."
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
_FOR_PARAMETER = (
    "If this initialises or updates a parameter outside the forward pass, do it under torch.no_grad()."
)
_OTHER_NAMES = "That changes the result if the write is read through another name, or through a view's base."
_CHECK = "`gradcase fix` proposes a patch, and checks that it keeps the numbers."
FOR_HIDDEN_WRITE = f"Write to a copy, unless the write has to last: then save a copy instead.\n{_CHECK}"
FOR_UNKNOWN_WRITE = f"Look for an in-place operation on that tensor.\n{_CHECK}"


def for_write(mechanism: str, stack: Stack, module_name: str | None, methods: Collection[str | None]) -> str:
    if mechanism in FOR_MECHANISM:
        return f"{FOR_MECHANISM[mechanism]}\n{_CHECK}"
    remedy = _remedy(mechanism, stack, module_name, methods)
    if mechanism == "leaf":
        remedy = f"{_FOR_PARAMETER}\nIn a forward pass, no_grad would drop gradients. {remedy}"
    return "\n".join(filter(None, (remedy, _ALTERNATIVES.get(mechanism), _CHECK)))


def _remedy(mechanism: str, stack: Stack, module_name: str | None, methods: Collection[str | None]) -> str:
    write = stack.outside_torch
    module = stack.module() if stack.module else None
    by_operator = any(str(method).startswith("__") for method in methods)
    if module is not None and vars(module).get("inplace") is True and not by_operator:
        return f"Set inplace=False on {module_name}.\n{_OTHER_NAMES}"
    # torch writes a few of Tensor's own operators in Python.
    in_a_function = stack.in_torch and not stack.in_torch.file.endswith("tensor.py")
    code = out_of_place(write, [None] if in_a_function else methods)
    if sharing := code and shared_target(write):
        risk = f"The out-of-place form may lose the write, since {sharing}."
        return f"Clone the tensor where it is saved.\n{risk}" if mechanism.startswith("saved-") else risk
    return (
        f"Write it out of place: {code}\n{_OTHER_NAMES}"
        if code
        else f"Compute a new tensor here.\n{_OTHER_NAMES}"
    )
