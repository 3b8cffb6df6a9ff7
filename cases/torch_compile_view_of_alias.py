"""If a compiled function writes to an input that overlaps another, the compiler replaces both with their common
base. A result that is a view of an input is made outside the graph, by replaying the calls that took the view. Those
calls were recorded on the input, but are replayed on the base, so the input's offset is lost. Nothing is raised and
the write is right, but from torch 2.4 `window[0]` comes back as the first row of the whole history. The backend here
is `aot_eager`, since the fault lies in the stage before Inductor.

Fix: pass only the base, and take the window inside the compiled function.

Upstream: in torch 2.16.0, line 279 of torch/_functorch/_aot_autograd/input_output_analysis.py keeps the recorded
calls for a result whose input was replaced. https://github.com/pytorch/pytorch/pull/198097 proposes to drop them
there, so that the view is made from its strides and offset.
"""

# /// script
# requires-python = ">=3.10,<3.13"
# dependencies = ["torch==2.10.0", "numpy"]
#
# [tool.gradcase]
# format = 1
# title = "After a write to one of two overlapping inputs, torch.compile returns a view of the wrong row"
# report = "https://github.com/pytorch/pytorch/issues/198095"
# library = "torch"
# kind = "defect"
# affects = "torch.compile"
# mechanism = "compile"
# timeout = 300
# patch = [{ file = "torch/_functorch/_aot_autograd/input_output_analysis.py", old = "view_meta_sequence=o.view_meta_sequence,\n            )\n        )\n\n    inner_mutated", new = "view_meta_sequence=None\n                if o.base_idx is not None and o.output_type in INPUT_ALIAS_TYPES and input_merged\n                else o.view_meta_sequence,\n            )\n        )\n\n    inner_mutated" }]
#
# [tool.gradcase.full]
# needs = ["torch.compile"]
# silent = "values"
# write = { source = "history.mul_(0.5)" }
# expect = [
#   { torch = "<2.0", repro = "n/a", fix = "n/a", reason = "torch.compile came with torch 2.0" },
#   { torch = ">=2.4", repro = "bug" },
# ]
# ///

import torch


def three_rows(device):
    return torch.tensor([[2.0, 2.0], [4.0, 4.0], [6.0, 6.0]]).to(device)


def build(device, fixed):
    def decay(history, window):
        history.mul_(0.5)
        return window[0]

    if fixed:
        advance = torch.compile(lambda history: decay(history, history[1:]), backend="aot_eager")
    else:
        compiled = torch.compile(decay, backend="aot_eager")

        def advance(history):
            return compiled(history, history[1:])  # two inputs with one base

    history = three_rows(device)

    def step():
        return advance(history), history

    return {"step": step}


def repro(device):
    return build(device, fixed=False)


def fix(device):
    return build(device, fixed=True)


def reference(device):
    history = three_rows(device)

    def step():
        history.div_(2)
        return history[1], history

    return {"step": step}


if __name__ == "__main__":
    if not hasattr(torch, "compile"):
        print(f"torch {torch.__version__}: cannot run here: torch.compile came with torch 2.0")
        raise SystemExit
    found, right = (side("cpu")["step"]()[0].tolist() for side in (repro, reference))
    if found == right:
        print(f"torch {torch.__version__}: this release does not have the bug")
    else:
        print(f"torch {torch.__version__}: reproduced: the row is {found}, not {right}")
