"""What the tests run of a long list: always the same few, and the cases that a change touches."""

import os
import subprocess

from gradcase.cases.corpus import case_files
from support import FOUNDING, ROOT

# One for each kind of proof and of environment.
ALWAYS = [
    "kornia_dilation_element",
    "timm_mars_last_grad",
    "torch_ddp_batchnorm_twice",
    "torch_fsdp_output_iadd",
    "torch_gan_step_order",
    "transformers_rwkv_state",
]


def git(root, *words):
    """Nothing, outside a clone."""
    return subprocess.run(["git", *words], cwd=root, capture_output=True, text=True).stdout.split()


def changed_cases(root):
    """Since the branch left main or, on main itself, in the last commit."""
    base = git(root, "merge-base", "HEAD", "origin/main")
    since = base[0] if base and base != git(root, "rev-parse", "HEAD") else "HEAD^"
    files = git(root, "diff", "--name-only", since, "--", "cases")
    files += git(root, "ls-files", "--others", "--exclude-standard", "cases")
    return {os.path.basename(file)[:-3] for file in files}


def is_weekly():
    return bool(os.environ.get("GRADCASE_TEST_ALL_CASES"))


def first(items, count):
    """The weekly run takes them all."""
    return items if is_weekly() else items[:count]


def sampled_cases(root=ROOT):
    names = [path.stem for path in case_files(root / "cases") if path.stem not in FOUNDING]
    wanted = {*ALWAYS, *changed_cases(root), *first(names, 0)}
    return [name for name in names if name in wanted]
