"""In evaluation, or with `p=0`, dropout returns its input itself, so a write to its result changes that input. The
compiler traces such a dropout as a clone, and the write reaches only the clone. Nothing is raised, and the first
result is right, but the caller's state is never updated: two calls that each add 1 give 1 instead of 2. The backend
here is `aot_eager`, since the fault lies in the stage before Inductor.

Fix: upgrade to torch 2.14, or call dropout only where it drops something. If the write was never meant to reach the
input, make it out of place.

Upstream: in torch 2.10.0, line 1153 of torch/_decomp/decompositions.py returns `input.clone()`. torch 2.14 returns
`input`, as https://github.com/pytorch/pytorch/pull/185981 proposes.
"""

# /// script
# requires-python = ">=3.10,<3.13"
# dependencies = ["torch==2.10.0", "numpy"]
#
# [tool.gradcase]
# format = 1
# title = "torch.compile takes dropout in evaluation for a copy, so a write to its result misses its input"
# report = "https://github.com/pytorch/pytorch/issues/195422"
# library = "torch"
# kind = "defect"
# affects = "torch.compile"
# mechanism = "compile"
# timeout = 300
#
# [tool.gradcase.full]
# needs = ["torch.compile"]
# silent = "values"
# write = { source = "state += update" }
# expect = [
#   { torch = "<2.0", repro = "n/a", fix = "n/a", reason = "torch.compile came with torch 2.0" },
#   { torch = ">=2.1,<2.14", repro = "bug" },
# ]
# ///

import torch
from torch.nn import functional


def two_calls(accumulate, device):
    state, update = torch.zeros(2).to(device), torch.ones(2).to(device)

    def step():
        accumulate(state, update, training=False)
        return accumulate(state, update, training=False), state

    return {"step": step}


def build(device, fixed):
    @torch.compile(backend="aot_eager")
    def accumulate(state, update, training):
        if fixed:
            if training:
                state = functional.dropout(state, 0.1)
        else:
            state = functional.dropout(state, 0.1, training)  # the same tensor, but traced as a clone
        state += update
        return state

    return two_calls(accumulate, device)


def repro(device):
    return build(device, fixed=False)


def fix(device):
    return build(device, fixed=True)


def reference(device):
    def accumulate(state, update, training):
        return functional.dropout(state, 0.1, training).add_(update)

    return two_calls(accumulate, device)


if __name__ == "__main__":
    if not hasattr(torch, "compile"):
        print(f"torch {torch.__version__}: cannot run here: torch.compile came with torch 2.0")
        raise SystemExit
    found, right = (side("cpu")["step"]()[0].tolist() for side in (repro, reference))
    if found == right:
        print(f"torch {torch.__version__}: this release does not have the bug")
    else:
        print(f"torch {torch.__version__}: reproduced: the result is {found}, not {right}")
