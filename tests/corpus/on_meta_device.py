"""Run in a torch environment: builds and steps cases on the `meta` device, which stands in for a GPU.

Prints, for each CASE_PATH:FUNCTION, `mixed` if an operator got tensors from two devices, `stopped` if the
case needed real values before it had finished, and otherwise `finished`.
"""

import json
import runpy
import sys

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

MAY_CROSS = ("copy_", "index", "index_put_", "index_put")  # as they may on a GPU


class Mixed(BaseException):
    pass


class OneDevice(TorchDispatchMode):
    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        tensors = [
            leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor) and leaf.dim()
        ]
        if (
            len({tensor.device for tensor in tensors}) > 1
            and operator.overloadpacket.__name__ not in MAY_CROSS
        ):
            raise Mixed(operator)
        return operator(*args, **(kwargs or {}))


def outcome(path, function):
    try:
        with OneDevice():
            parts = runpy.run_path(path)[function]("meta")
            results = tree_leaves([list(parts.get("leaves", ())), parts["step"]()])
    except Mixed as error:
        return f"mixed in {error}"
    except Exception as error:
        return f"stopped: {error}"[:120]
    return (
        "finished"
        if all(t.is_meta for t in results if isinstance(t, torch.Tensor))
        else "mixed in its results"
    )


print(json.dumps({word: outcome(*word.rsplit(":", 1)) for word in sys.argv[1:]}))
