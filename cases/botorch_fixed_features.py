"""To hold a feature fixed, BoTorch 0.5.0 takes its term out of each linear constraint, and subtracts it from
the right-hand side with `-=`. That side is annotated as a float, for which `-=` makes a new number. A tensor
is accepted too, and is changed in place. Nothing is raised and the first candidate is right, but each call
moves the caller's constraint, so later candidates can violate the original one.

Fix: upgrade to BoTorch 0.5.1, which subtracts out of place, or pass the right-hand side as a float. The bug
is measured in botorch 0.2.3 to 0.5.0; the case cannot run on the releases before.

Upstream: in BoTorch 0.5.0, the write is on line 306 of botorch/optim/parameter_constraints.py. Change
`new_rhs -=` to `new_rhs = new_rhs -`.
"""

# /// script
# requires-python = ">=3.8,<3.10"
# dependencies = ["torch==1.9.1", "numpy<1.24", "botorch==0.5.0", "gpytorch==1.5.1"]
#
# [tool.gradcase]
# format = 1
# title = "BoTorch moves the caller's constraint each time that it optimises with a fixed feature"
# report = "https://github.com/meta-pytorch/botorch/issues/898"
# upstream_fix = "https://github.com/meta-pytorch/botorch/pull/901"
# library = "botorch"
# kind = "defect"
# affects = "botorch.generation.gen_candidates_scipy"
# mechanism = "aliasing"
#
# [tool.gradcase.full]
# pypi = ["botorch==0.5.0", "gpytorch==1.5.1"]
# fix_pypi = ["botorch==0.5.1", "gpytorch==1.5.1"]
# without = ["scikit-learn"]
# needs = ["torch.jit.script", "torch.distributions.Kumaraswamy"]
# silent = "values"
# write = { file = "botorch/optim/parameter_constraints.py", line = 306, source = "new_rhs -= coefficient.item() * ffval_or_None" }
# expect = [
#   { torch = "<1.8", repro = "n/a", fix = "n/a", reason = "BoTorch imports the Kumaraswamy distribution, which came in torch 1.8" },
#   { torch = ">=2.16", repro = "n/a", fix = "n/a", reason = "GPyTorch uses torch.jit.script, which is gone" },
#   { repro = "bug" },
# ]
#
# [tool.gradcase.minimal]
# silent = "values"
# write = { source = "remainder -= SECOND_FEATURE" }
# expect = [{ repro = "bug" }]
# ///

import importlib.util

import torch

SECOND_FEATURE = 0.25


def search(device, minimise_first_feature):
    """Twice finds the point with the lowest first feature among those whose features sum to at least 1."""

    def step():
        bound = torch.tensor(1.0).to(device)
        return torch.stack([minimise_first_feature(bound) for _ in range(2)])

    return {"step": step}


def repro(device):
    from botorch.generation import gen_candidates_scipy

    start = torch.ones(1, 1, 2).to(device)
    indices, coefficients = torch.arange(2).to(device), torch.ones(2).to(device)

    def minimise_first_feature(bound):
        candidates, _ = gen_candidates_scipy(
            start,
            lambda points: -points[:, 0, 0],
            lower_bounds=0.0,
            upper_bounds=1.0,
            inequality_constraints=[(indices, coefficients, bound)],
            fixed_features={1: SECOND_FEATURE},
        )
        return candidates.detach().flatten()

    return search(device, minimise_first_feature)


def reference(device):
    return {"step": lambda: torch.tensor([[1 - SECOND_FEATURE, SECOND_FEATURE]] * 2).to(device)}


def build_minimal(device, fixed):
    def minimise_first_feature(bound):
        remainder = bound
        if fixed:
            remainder = remainder - SECOND_FEATURE
        else:
            remainder -= SECOND_FEATURE
        return torch.stack([remainder, torch.full_like(remainder, SECOND_FEATURE)])

    return search(device, minimise_first_feature)


def minimal_repro(device):
    return build_minimal(device, fixed=False)


def minimal_fix(device):
    return build_minimal(device, fixed=True)


minimal_reference = reference


if __name__ == "__main__":
    build = repro
    if not importlib.util.find_spec("botorch"):
        print("The full level needs BoTorch 0.5.0. This is the minimal level.")
        build = minimal_repro
    try:
        found = build("cpu")["step"]()
    except (ImportError, AttributeError) as error:
        print(f"torch {torch.__version__}: cannot run here: {error}")
    else:
        right = reference("cpu")["step"]()
        if torch.allclose(found, right):
            print(f"torch {torch.__version__}: this release does not have the bug")
        else:
            print(
                f"torch {torch.__version__}: reproduced: the candidates are {found.tolist()}, not {right.tolist()}"
            )
