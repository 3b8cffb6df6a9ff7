"""`keras.ops.scatter_update` returns a tensor with some elements replaced. With JAX and TensorFlow, that is a new
tensor. The torch backend assigns to the argument and returns it, so the old values are gone, and code that
reads them afterwards gives other numbers than on the other backends. Nothing is raised: here, the difference
between the updated scores and the old ones comes out as zero.

Fix: upgrade to keras 3.10.0, which writes to a clone, or pass `keras.ops.copy(inputs)`. The bug is measured
in keras 3.0.0 to 3.9.2.

Upstream: in keras 3.8.0, the assignment is on line 575 of keras/src/backend/torch/core.py.
"""

# /// script
# requires-python = ">=3.10,<3.13"
# dependencies = ["torch==2.5.1", "numpy", "keras==3.8.0"]
#
# [tool.gradcase]
# format = 1
# title = "On the torch backend, keras.ops.scatter_update writes into its input"
# report = "https://github.com/keras-team/keras/issues/21096"
# library = "keras"
# kind = "defect"
# affects = "keras.ops.scatter_update"
# source_has = ["import torch"]
# mechanism = "aliasing"
# share_imports = false
#
# [tool.gradcase.full]
# pypi = ["keras==3.8.0", "ml-dtypes==0.5.1"]  # later ones fail to import beside NumPy 1
# fix_pypi = ["keras==3.10.0", "ml-dtypes==0.5.1"]
# needs = ["torch.float8_e4m3fn"]
# silent = "values"
# write = { file = "keras/src/backend/torch/core.py", line = 575, source = "inputs[tuple(indices)] = updates" }
# expect = [
#   { torch = "<2.1", repro = "n/a", fix = "n/a", reason = "Keras uses torch.float8_e4m3fn, which came in torch 2.1" },
#   { repro = "bug" },
# ]
#
# [tool.gradcase.minimal]
# silent = "values"
# write = { source = "outputs[indices[:, 0]] = updates" }
# expect = [{ repro = "bug" }]
# ///

import importlib.util
import os

import torch


def revise(device, scatter_update):
    indices, updates = torch.tensor([[0], [2]]).to(device), torch.tensor([5.0, 9.0]).to(device)

    def step():
        scores = torch.tensor([1.0, 2.0, 3.0]).to(device)
        revised = scatter_update(scores, indices, updates)
        return {"change": revised - scores, "revised": revised}

    return {"step": step}


def repro(device):
    os.environ.update(KERAS_BACKEND="torch", KERAS_TORCH_DEVICE=str(device))
    import keras

    return revise(device, keras.ops.scatter_update)


def reference(device):
    return revise(device, lambda inputs, indices, updates: inputs.scatter(0, indices[:, 0], updates))


def build_minimal(device, fixed):
    def scatter_update(inputs, indices, updates):
        if fixed:
            outputs = inputs.clone()
        else:
            outputs = torch.as_tensor(inputs)
        outputs[indices[:, 0]] = updates
        return outputs

    return revise(device, scatter_update)


def minimal_repro(device):
    return build_minimal(device, fixed=False)


def minimal_fix(device):
    return build_minimal(device, fixed=True)


minimal_reference = reference


if __name__ == "__main__":
    build_case = repro
    if not importlib.util.find_spec("keras"):
        print("The full level needs keras 3.8.0, so the minimal level runs.")
        build_case = minimal_repro
    try:
        found = build_case("cpu")["step"]()["change"]
    except (ImportError, AttributeError) as error:
        print(f"torch {torch.__version__}: cannot run here: {error}")
        raise SystemExit from None
    right = reference("cpu")["step"]()["change"]
    if torch.allclose(found, right):
        print(f"torch {torch.__version__}: this release does not have the bug")
    else:
        print(f"torch {torch.__version__}: reproduced: the change is {found.tolist()}, not {right.tolist()}")
