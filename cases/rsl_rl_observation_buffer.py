"""`PPO.act` keeps a reference to the observations, and `process_env_step` copies them into the rollout storage
after the environment has stepped. A simulator that reuses one observation buffer has overwritten them by
then. Each action, value and log-probability is thus stored beside the observation that followed it, and PPO
trains on those pairs. Nothing is raised, because no tensor that autograd saved is involved.

Fix: pass `act` a clone of the observations, or have the environment return a new tensor from each step.
`.to(device)` makes no copy where the simulator and the policy are on one device. The bug is measured in
rsl-rl-lib 2.3.0 to 2.3.3; the case cannot run on the releases before.

Upstream: in rsl-rl-lib 2.3.3, lines 148 and 149 of rsl_rl/algorithms/ppo.py keep the references, and line 95
of rsl_rl/storage/rollout_storage.py makes the copy. Clone on those two lines. The report is about a later
version, whose observations are a TensorDict; 6.1.0 still keeps the reference, on line 140.
"""

# /// script
# requires-python = ">=3.10,<3.13"
# dependencies = ["torch==2.5.1", "torchvision==0.20.1", "numpy", "rsl-rl-lib==2.3.3"]
#
# [tool.gradcase]
# format = 1
# title = "RSL-RL's PPO stores each observation only after the simulator has overwritten it with the next one"
# report = "https://github.com/leggedrobotics/rsl_rl/issues/222"
# library = "rsl-rl-lib"
# kind = "defect"
# affects = "rsl_rl.algorithms.PPO"
# mechanism = "aliasing"
# share_imports = false
# patch = [
#   { file = "rsl_rl/algorithms/ppo.py", old = "transition.observations = obs", new = "transition.observations = obs.clone()" },
#   { file = "rsl_rl/algorithms/ppo.py", old = "observations = critic_obs", new = "observations = critic_obs.clone()" },
# ]
#
# [tool.gradcase.full]
# pypi = ["rsl-rl-lib==2.3.3"]
# without = ["onnx"]
# needs = ["types.UnionType"]
# silent = "values"
# write = { source = "self.positions += 1" }
# expect = [
#   { torch = "<1.12", repro = "n/a", fix = "n/a", reason = "RSL-RL's annotations need Python 3.10, and these releases have an older one" },
#   { repro = "bug" },
# ]
#
# [tool.gradcase.minimal]
# silent = "values"
# write = { source = "self.positions += 1" }
# expect = [{ repro = "bug" }]
# ///

import contextlib
import importlib.util
import io
import os

import torch
from torch import nn

ROBOTS, STEPS = 2, 3


class Simulator:
    """Each robot moves one unit in each step, whatever its action."""

    def __init__(self, device):
        self.positions = torch.tensor([[0.0], [10.0]]).to(device)

    def step(self, actions):
        self.positions += 1
        return self.positions, -actions.square().sum(dim=1), torch.zeros(ROBOTS).to(actions.device)


def build(device, fixed):
    os.environ.setdefault("GIT_PYTHON_REFRESH", "quiet")  # lets rsl_rl be imported where git is not installed
    from rsl_rl.algorithms import PPO
    from rsl_rl.modules import ActorCritic

    with contextlib.redirect_stdout(io.StringIO()):  # the constructor prints its networks
        policy = ActorCritic(1, 1, 1, actor_hidden_dims=[4], critic_hidden_dims=[4])
    ppo = PPO(policy, device=device)
    ppo.init_storage("rl", ROBOTS, STEPS, [1], [1], [1])
    simulator = Simulator(device)

    @torch.no_grad()
    def step():
        ppo.storage.clear()
        observations = simulator.positions
        for _ in range(STEPS):
            if fixed:
                actions = ppo.act(observations.clone(), observations.clone())
            else:
                actions = ppo.act(observations, observations)
            observations, rewards, dones = simulator.step(actions)
            ppo.process_env_step(rewards, dones, {})
        return {"stored": ppo.storage.observations[..., 0].clone()}

    return {"step": step}


def repro(device):
    return build(device, fixed=False)


def fix(device):
    return build(device, fixed=True)


def reference(device):
    simulator = Simulator(device)

    def step():
        visited = simulator.positions.T + torch.arange(STEPS)[:, None].to(device)
        simulator.positions += STEPS
        return {"stored": visited}

    return {"step": step}


def build_minimal(device, fixed):
    policy, simulator = nn.Linear(1, 1).to(device), Simulator(device)
    storage = torch.zeros(STEPS, ROBOTS, 1).to(device)

    @torch.no_grad()
    def step():
        observations = simulator.positions
        for time in range(STEPS):
            if fixed:
                transition = {"observations": observations.clone(), "actions": policy(observations)}
            else:
                transition = {"observations": observations, "actions": policy(observations)}
            observations, _, _ = simulator.step(transition["actions"])
            storage[time] = transition["observations"]
        return {"stored": storage[..., 0].clone()}

    return {"step": step}


def minimal_repro(device):
    return build_minimal(device, fixed=False)


def minimal_fix(device):
    return build_minimal(device, fixed=True)


minimal_reference = reference


if __name__ == "__main__":
    build_case = repro
    if not importlib.util.find_spec("rsl_rl"):
        print("The full level needs rsl-rl-lib 2.3.3, so the minimal level runs.")
        build_case = minimal_repro
    try:
        found = build_case("cpu")["step"]()["stored"]
    except (ImportError, AttributeError) as error:
        print(f"torch {torch.__version__}: cannot run here: {error}")
        raise SystemExit from None
    right = reference("cpu")["step"]()["stored"]
    if torch.allclose(found, right):
        print(f"torch {torch.__version__}: this release does not have the bug")
    else:
        print(
            f"torch {torch.__version__}: reproduced: the stored observations are {found.tolist()}, not {right.tolist()}"
        )
