# /// script
# dependencies = ["torch", "torch-geometric==2.0.2", "six", "torch-scatter", "torch-sparse"]  # the last two are compiled against torch
#
# [tool.gradcase]
# format = 1
# title = "FiLMConv adds its neighbours' messages onto a ReLU's output"
# report = "https://github.com/pyg-team/pytorch_geometric/issues/3621"
# library = "torch-geometric"
# mechanism = "saved-output"
#
# [tool.gradcase.full]
# pypi = ["torch-geometric==2.0.2", "six"]
# fix_pypi = ["torch-geometric==2.0.3", "six"]
# conda = ["pytorch_scatter==2.1.2", "pytorch_sparse==0.6.18"]
# source = ["torch-geometric"]
# without = ["googledrivedownloader", "networkx", "pandas", "rdflib", "requests", "scikit-learn", "scipy"]  # SciPy comes with pytorch_sparse
# error = { type = "RuntimeError", match = "output 0 of Relu.* is at version 1; expected version 0", phase = "backward" }
# expect = [{ torch = ">=1.10", repro = "bug" }]
#
# [tool.gradcase.minimal]
# error = { type = "RuntimeError", match = "output 0 of Relu.* is at version 1; expected version 0", phase = "backward" }
# expect = [{ torch = ">=1.10", repro = "bug" }]
# ///
"""From torch 1.10, ReLU's backward keeps its result instead of its input. `FiLMConv` sends each node's own
features through a ReLU, and then adds the messages of its neighbours onto that result with `+=`. The ReLU
itself is out of place, so there is no `inplace` flag to clear.

Fix: upgrade to torch-geometric 2.0.3, which adds out of place.
"""

import torch
from torch import nn


def train(device, layer):
    nodes = torch.randn(4, 3).to(device).requires_grad_()
    edges = torch.tensor([[0, 1, 2, 3, 0], [1, 2, 3, 0, 2]]).to(device)

    def step():
        loss = layer(nodes, edges).square().sum()
        loss.backward()
        return loss

    return {"leaves": [nodes], "step": step}


def repro(device):
    from torch_geometric.nn.conv import FiLMConv

    return train(device, FiLMConv(3, 5).to(device))


def message_passing(device, add):
    own, neighbour = nn.Linear(3, 5).to(device), nn.Linear(3, 5).to(device)

    def layer(nodes, edges):
        out = own(nodes).relu()
        messages = neighbour(nodes[edges[0]]).relu()
        return add(out, torch.zeros_like(out).index_add(0, edges[1], messages))

    return train(device, layer)


def minimal_repro(device):
    def add(out, messages):
        out += messages
        return out

    return message_passing(device, add)


def minimal_fix(device):
    def add(out, messages):
        out = out + messages
        return out

    return message_passing(device, add)


if __name__ == "__main__":
    for variant in (repro, minimal_repro, minimal_fix):
        torch.manual_seed(0)
        try:
            print(variant.__name__, "gives", variant("cpu")["step"]())
        except RuntimeError as error:
            print(variant.__name__, "fails:", error)
