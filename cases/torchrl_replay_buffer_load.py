"""A replay buffer's `state_dict` holds its storage itself. A `LazyTensorStorage` that has not been written to
yet has no memory to copy into, so `load_state_dict` adopts the tensor that it is given. Both buffers are then
one ring of memory with two cursors, and a transition that is added to one can replace a transition of the
other. Nothing is raised. A buffer that already holds data copies what it loads, and is not affected.

Fix: upgrade to torchrl 0.13.3, which clones what it loads, or load `copy.deepcopy(buffer.state_dict())`. The
bug is measured in torchrl 0.0.4 to 0.13.2; the case cannot run on the releases before.

Upstream: in torchrl 0.13.2, line 980 of torchrl/data/replay_buffers/storages.py keeps the caller's tensor, and
line 989 does the same for a TensorDict. Clone on both lines.
"""

# /// script
# requires-python = ">=3.10,<3.13"
# dependencies = ["torch==2.10.0", "numpy", "torchrl==0.13.2"]
#
# [tool.gradcase]
# format = 1
# title = "After load_state_dict from a live TorchRL replay buffer, new transitions overwrite both buffers"
# report = "https://github.com/pytorch/rl/pull/3966"
# upstream_fix = "https://github.com/pytorch/rl/pull/3966"
# library = "torchrl"
# kind = "defect"
# affects = "torchrl.data.LazyTensorStorage"
# mechanism = "aliasing"
#
# [tool.gradcase.full]
# pypi = ["torchrl==0.13.2"]
# fix_pypi = ["torchrl==0.13.3"]
# needs = ["torch._dynamo"]
# silent = "values"
# write = { file = "torchrl/data/replay_buffers/storages.py", line = 1089, source = "self._storage[cursor] = data" }
# expect = [
#   { torch = "<2.0", repro = "n/a", fix = "n/a", reason = "TorchRL imports torch._dynamo, which came in torch 2.0" },
#   { repro = "bug" },
# ]
#
# [tool.gradcase.minimal]
# silent = "values"
# write = { source = "self.storage[self.cursor] = item" }
# expect = [{ repro = "bug" }]
# ///

import importlib.util

import torch


def branch_off(device, new_buffer):
    rewards, later_rewards = torch.tensor([1.0, 2.0, 3.0]).to(device), torch.tensor([-8.0, -9.0]).to(device)

    def step():
        original, branch = new_buffer(), new_buffer()
        original.extend(rewards)
        branch.load_state_dict(original.state_dict())
        branch.extend(later_rewards)
        return {"original": original[:], "branch": branch[:]}

    return {"step": step}


def repro(device):
    from torchrl.data import LazyTensorStorage, ReplayBuffer

    return branch_off(device, lambda: ReplayBuffer(storage=LazyTensorStorage(3, device=device)))


def reference(device):
    original, branch = torch.tensor([[1.0, 2.0, 3.0], [-8.0, -9.0, 3.0]]).to(device)
    return {"step": lambda: {"original": original, "branch": branch}}


class RingBuffer:
    def __init__(self, capacity, fixed):
        self.fixed = fixed
        self.capacity, self.cursor, self.storage = capacity, 0, None

    def extend(self, items):
        if self.storage is None:
            self.storage = items.new_zeros(self.capacity)
        for item in items:
            self.storage[self.cursor] = item
            self.cursor = (self.cursor + 1) % self.capacity

    def __getitem__(self, index):
        return self.storage[index]

    def state_dict(self):
        return {"storage": self.storage, "cursor": self.cursor}

    def load_state_dict(self, state):
        self.cursor = state["cursor"]
        if self.fixed:
            self.storage = state["storage"].clone()
        else:
            self.storage = state["storage"]


def minimal_repro(device):
    return branch_off(device, lambda: RingBuffer(3, fixed=False))


def minimal_fix(device):
    return branch_off(device, lambda: RingBuffer(3, fixed=True))


minimal_reference = reference


if __name__ == "__main__":
    build_case = repro
    if not importlib.util.find_spec("torchrl"):
        print("The full level needs torchrl 0.13.2, so the minimal level runs.")
        build_case = minimal_repro
    try:
        found = build_case("cpu")["step"]()["original"]
    except (ImportError, AttributeError) as error:
        print(f"torch {torch.__version__}: cannot run here: {error}")
        raise SystemExit from None
    right = reference("cpu")["step"]()["original"]
    if torch.allclose(found, right):
        print(f"torch {torch.__version__}: this release does not have the bug")
    else:
        print(
            f"torch {torch.__version__}: reproduced: the original buffer holds {found.tolist()}, not {right.tolist()}"
        )
