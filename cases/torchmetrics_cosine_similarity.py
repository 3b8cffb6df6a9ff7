"""`pairwise_cosine_similarity` divides both of its arguments by the norms of their rows with `/=`. The
similarities are right and nothing is raised, but the caller's embeddings have lost their lengths. Whatever is
computed from them next, such as a Euclidean distance, is wrong.

Fix: upgrade to TorchMetrics 0.10.2, which divides out of place, or pass clones. The bug is measured in
torchmetrics 0.6.0 to 0.10.1.

Upstream: in TorchMetrics 0.10.1, the writes are on lines 37 and 39 of
torchmetrics/functional/pairwise/cosine.py. Change `x /=` to `x = x /`, and the same for `y`.
"""

# /// script
# requires-python = ">=3.10,<3.13"
# dependencies = ["torch==2.5.1", "numpy", "setuptools<80", "torchmetrics==0.10.1"]
#
# [tool.gradcase]
# format = 1
# title = "TorchMetrics' pairwise_cosine_similarity scales the caller's embeddings to unit length"
# report = "https://github.com/Lightning-AI/torchmetrics/issues/1278"
# upstream_fix = "https://github.com/Lightning-AI/torchmetrics/pull/1288"
# library = "torchmetrics"
# kind = "defect"
# affects = "torchmetrics.functional.pairwise_cosine_similarity"
# mechanism = "aliasing"
#
# [tool.gradcase.full]
# pypi = ["torchmetrics==0.10.1", "setuptools<80"]
# fix_pypi = ["torchmetrics==0.10.2", "setuptools<80"]
# silent = "values"
# write = { file = "torchmetrics/functional/pairwise/cosine.py", line = 37, source = "x /= norm.unsqueeze(1)" }
# expect = [{ repro = "bug" }]
#
# [tool.gradcase.minimal]
# silent = "values"
# write = { source = "rows /= rows.norm" }
# expect = [{ repro = "bug" }]
# ///

import importlib.util

import torch
from torch.nn import functional


def compare(device, similarity):
    queries = torch.tensor([[3.0, 4.0], [0.0, 2.0]]).to(device)
    keys = torch.tensor([[6.0, 8.0]]).to(device)

    def step():
        cosines = similarity(queries, keys)
        return {"cosines": cosines, "distances": torch.cdist(queries, keys)}

    return {"step": step}


def repro(device):
    from torchmetrics.functional import pairwise_cosine_similarity

    return compare(device, pairwise_cosine_similarity)


def reference(device):
    return compare(device, lambda x, y: functional.cosine_similarity(x[:, None], y[None], dim=2))


def build_minimal(device, fixed):
    def unit_rows(rows):
        if fixed:
            rows = rows / rows.norm(dim=1, keepdim=True)
        else:
            rows /= rows.norm(dim=1, keepdim=True)
        return rows

    return compare(device, lambda x, y: unit_rows(x) @ unit_rows(y).t())


def minimal_repro(device):
    return build_minimal(device, fixed=False)


def minimal_fix(device):
    return build_minimal(device, fixed=True)


minimal_reference = reference


if __name__ == "__main__":
    build = repro
    if not importlib.util.find_spec("torchmetrics"):
        print("The full level needs TorchMetrics 0.10.1. This is the minimal level.")
        build = minimal_repro
    try:
        found = build("cpu")["step"]()["distances"]
    except (ImportError, AttributeError) as error:
        print(f"torch {torch.__version__}: cannot run here: {error}")
    else:
        right = reference("cpu")["step"]()["distances"]
        if torch.allclose(found, right):
            print(f"torch {torch.__version__}: this release does not have the bug")
        else:
            print(
                f"torch {torch.__version__}: reproduced: the distances are {found.tolist()}, not {right.tolist()}"
            )
