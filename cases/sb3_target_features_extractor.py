"""`SACPolicy` makes one features extractor, and hands that same module to the actor, the critic and the target
critic. The target's features therefore follow every optimizer step at once, instead of trailing behind. The
soft update then does harm of its own: it scales the target in place by `1 - tau` and adds `tau` times the
source, which is the tensor that it has just scaled. Each update thus shrinks the trained weights by a factor
of `1 - tau**2`. Nothing is raised. Only extractors with weights are affected, such as that of `CnnPolicy`.
TD3 has the same fault, and https://github.com/DLR-RM/stable-baselines3/issues/131 reports it for DQN.

Fix: upgrade to stable-baselines3 0.10.0, which builds another extractor for the target. In your own agent,
make the target with `copy.deepcopy`. Loading a `state_dict` into it does not separate a shared module. The
bug is measured in stable-baselines3 0.8.0 to 0.9.0; the case cannot run on the releases before.

Upstream: in stable-baselines3 0.9.0, line 254 of stable_baselines3/sac/policies.py makes the extractor, and
line 290 builds the target around it. The writes are on lines 307 and 308 of stable_baselines3/common/utils.py.
"""

# /// script
# requires-python = ">=3.10,<3.13"
# dependencies = ["torch==2.5.1", "numpy", "stable-baselines3==0.9.0", "gym==0.26.2"]
#
# [tool.gradcase]
# format = 1
# title = "In Stable-Baselines3's SAC, the target critic shares its features extractor with the network that it trails"
# report = "https://github.com/DLR-RM/stable-baselines3/issues/135"
# upstream_fix = "https://github.com/DLR-RM/stable-baselines3/pull/198"
# library = "stable-baselines3"
# kind = "defect"
# affects = "stable_baselines3.sac.policies.SACPolicy"
# mechanism = "aliasing"
#
# [tool.gradcase.full]
# pypi = ["stable-baselines3==0.9.0", "gym==0.26.2"]
# fix_pypi = ["stable-baselines3==0.10.0", "gym==0.26.2"]
# without = ["matplotlib"]
# source = ["gym"]
# silent = "values"
# write = { file = "stable_baselines3/common/utils.py", line = 307, source = "target_param.data.mul_(1 - tau)" }
# expect = [{ repro = "bug" }]
#
# [tool.gradcase.minimal]
# silent = "values"
# write = { source = "slow.mul_(1 - TAU)" }
# expect = [{ repro = "bug" }]
# ///

import copy
import importlib.util

import torch
from torch import nn

RATE, TAU = 0.25, 0.25


class Extractor(nn.Module):
    features_dim = 2

    def __init__(self, observation_space=None):
        super().__init__()
        self.gains = nn.Parameter(torch.tensor([1.0, -2.0]))

    def forward(self, observations):
        return observations * self.gains


def train(device, online, target, update_target):
    optimizer = torch.optim.SGD(online.parameters(), lr=RATE)
    observations = torch.ones(1, 2).to(device)

    def step():
        optimizer.zero_grad()
        online(observations).square().sum().backward()
        optimizer.step()
        update_target()
        return {"online": online.gains.detach().clone(), "target": target.gains.detach().clone()}

    return {"step": step}


def repro(device):
    from stable_baselines3.common.buffers import spaces  # gym's, or from 2.0 gymnasium's
    from stable_baselines3.common.utils import polyak_update
    from stable_baselines3.sac.policies import SACPolicy

    boxes = spaces.Box(-1, 1, (2,)), spaces.Box(-1, 1, (1,))
    policy = SACPolicy(*boxes, lambda _: RATE, net_arch=[4], features_extractor_class=Extractor).to(device)
    critic, target = policy.critic, policy.critic_target

    def update_target():  # as `SAC.train` does
        polyak_update(critic.parameters(), target.parameters(), TAU)

    return train(device, critic.features_extractor, target.features_extractor, update_target)


def reference(device):
    online, target = Extractor().to(device), Extractor().to(device)

    def update_target():
        target.gains.data = torch.lerp(target.gains.data, online.gains.data, TAU)

    return train(device, online, target, update_target)


def build_minimal(device, fixed):
    extractor = Extractor()
    critic = nn.Sequential(extractor, nn.Linear(2, 1)).to(device)
    if fixed:
        target = nn.Sequential(copy.deepcopy(extractor), nn.Linear(2, 1)).to(device)
    else:
        target = nn.Sequential(extractor, nn.Linear(2, 1)).to(device)
    target.load_state_dict(critic.state_dict())

    @torch.no_grad()
    def update_target():
        for slow, fast in zip(target.parameters(), critic.parameters()):
            slow.mul_(1 - TAU).add_(fast, alpha=TAU)

    return train(device, critic[0], target[0], update_target)


def minimal_repro(device):
    return build_minimal(device, fixed=False)


def minimal_fix(device):
    return build_minimal(device, fixed=True)


minimal_reference = reference


if __name__ == "__main__":
    build_case = repro
    if not importlib.util.find_spec("stable_baselines3"):
        print("The full level needs stable-baselines3 0.9.0, so the minimal level runs.")
        build_case = minimal_repro
    try:
        found = build_case("cpu")["step"]()["target"]
    except (ImportError, AttributeError) as error:
        print(f"torch {torch.__version__}: cannot run here: {error}")
        raise SystemExit from None
    right = reference("cpu")["step"]()["target"]
    if torch.allclose(found, right):
        print(f"torch {torch.__version__}: this release does not have the bug")
    else:
        print(
            f"torch {torch.__version__}: reproduced: the target's weights are {found.tolist()}, not {right.tolist()}"
        )
