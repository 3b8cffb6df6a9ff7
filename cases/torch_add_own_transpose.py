"""`a.t()` is a view of `a`, so the sum reads elements that it has already written. Before torch 1.10, the check
for overlap passes over any tensor that is not contiguous, such as this transpose. Nothing is
raised there, and [[0, 1], [2, 3]] becomes [[0, 3], [5, 6]] instead of [[0, 3], [3, 6]]. From 1.10 the line raises:

    RuntimeError: unsupported operation: some elements of the input tensor and the written-to tensor refer to a single memory location. Please clone() the tensor before performing the operation.

Fix: add out of place, with `a = a + a.t()`.

Upstream: `get_overlap_status` in aten/src/ATen/MemoryOverlap.cpp has to cover transposed tensors, as it does from
torch 1.10. That turns the wrong result into the error, so your code has to change on every release.
"""

# /// script
# requires-python = ">=3.8,<3.10"
# dependencies = ["torch==1.9.1", "numpy<2"]
#
# [tool.gradcase]
# format = 1
# title = "`a += a.t()` gives a matrix that is not symmetric, and from torch 1.10 is refused"
# report = "https://github.com/pytorch/pytorch/issues/48401"
# upstream_fix = "https://github.com/pytorch/pytorch/pull/59014"
# library = "torch"
# kind = "misuse"
# affects = "torch.Tensor.add_"
# mechanism = "overlapping-memory"
#
# [tool.gradcase.full]
# error = { type = "RuntimeError", match = "some elements of the input tensor and the written-to tensor refer to a single memory location", phase = "forward" }
# silent = "values"
# write = { source = "affinity += affinity.t()" }
# expect = [{ torch = ">=1.10", repro = "bug" }, { device = "cpu", repro = "bug" }]
# ///

import torch


def new_scores(device):
    return torch.tensor([[0.0, 1.0], [2.0, 3.0]]).to(device).requires_grad_()


def build(device, fixed):
    scores = new_scores(device)

    def step():
        affinity = scores.clone()
        if fixed:
            affinity = affinity + affinity.t()
        else:
            affinity += affinity.t()  # reads elements that it has already written
        affinity.square().sum().backward()
        return affinity

    return {"step": step}


def repro(device):
    return build(device, fixed=False)


def fix(device):
    return build(device, fixed=True)


def reference(device):
    scores = new_scores(device)

    def step():
        affinity = torch.stack([scores[i, :] + scores[:, i] for i in range(2)])
        affinity.square().sum().backward()
        return affinity

    return {"step": step}


if __name__ == "__main__":
    try:
        found, right = (side("cpu")["step"]().tolist() for side in (repro, reference))
    except RuntimeError as error:
        if "refer to a single memory location" not in str(error):
            raise
        print(f"torch {torch.__version__}: reproduced: {error}")
        raise SystemExit from None
    if found == right:
        print(f"torch {torch.__version__}: this release does not have the bug")
    else:
        print(f"torch {torch.__version__}: reproduced: the sum is {found}, not {right}")
