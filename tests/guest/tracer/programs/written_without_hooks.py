"""Failed backward passes below torch 1.10. Where no line is marked, none may be named."""

import torch
import torch.nn.functional as F
from torch import nn


def _unseen_relu(tensor):
    return getattr(torch, "RELU_".lower())(tensor)


def _leaf():
    return torch.randn(4, 4, requires_grad=True)


def among_harmless_twins():
    before, y, after = _leaf() + 1, _leaf() + 1, _leaf() + 1
    loss = y.sin()
    before += 1
    y += 1  # written: saved-output, y = y + 1
    after += 1
    (loss + before.sin() + after.sin()).sum().backward()  # needed


def tensor_that_python_has_dropped():
    def scaled(x):
        mask = torch.ones(4, 4)
        product = x * mask
        mask[0] = 0  # written: saved-input
        mask.mul_(2)
        return product

    scaled(_leaf()).sum().backward()


def out_argument():
    scale, other = torch.ones(4, 4), torch.ones(4, 4)
    loss = (_leaf() * scale).sum()
    torch.add(other, 1, out=other)
    torch.add(other, 1, out=scale)  # written: saved-input
    loss.backward()


def out_argument_after_a_star():
    scale, operands = torch.ones(4, 4), (torch.ones(4, 4), 1)
    loss = (_leaf() * scale).sum()
    torch.add(*operands, out=scale)  # written: saved-input
    loss.backward()


def out_argument_inside_torch():
    scale = torch.ones(4, 4)
    loss = (_leaf() * scale).sum()
    F.normalize(torch.ones(4, 4), out=scale)  # written: saved-input
    loss.backward()


def in_place_module():
    y = nn.ReLU(inplace=True)(_leaf() + 1)
    dropout = nn.Dropout(inplace=True)
    y = dropout(y)  # written: saved-output, inplace=False
    y.sum().backward()


def optimizer_step():
    layer = nn.Linear(4, 2)
    optimizer = torch.optim.SGD(layer.parameters(), lr=0.1)
    loss = layer(_leaf()).sum()
    loss.backward(retain_graph=True)
    optimizer.step()  # written: step-before-backward
    loss.backward()


def unseen_write_among_harmless_twins():
    scales, other, viewed = [torch.ones(4, 4)], torch.ones(4, 4), torch.ones(4, 4)
    loss, row = _leaf() * scales[0], viewed[0]
    other += 1
    viewed += 1
    _unseen_relu(scales.pop())
    (loss + _leaf() * other + row).sum().backward()


def unseen_write_beside_a_twin_in_an_unused_graph():
    scale, other = torch.ones(4, 4), torch.ones(4, 4)
    used, _unused = _leaf() * scale, _leaf() * other
    other += 1
    _unseen_relu(scale)
    used.sum().backward()


def unseen_write_before_a_seen_one():
    scale = torch.ones(4, 4)
    loss = (_leaf() * scale).sum()
    _unseen_relu(scale)
    scale += 1
    loss.backward()


def two_suspects():
    scale, other = torch.ones(4, 4), torch.ones(4, 4)
    used, _unused = _leaf() * scale, _leaf() * other
    scale += 1
    other += 1
    used.sum().backward()


def _beside_a_twin(scripted):
    x = _leaf()
    unused = x.sigmoid()
    unused += 1
    scripted(x).backward()


def _spoil(x):
    y = x.sigmoid()
    if y.numel() > 1:
        y.add_(1)
    return y.sum()


def write_in_a_scripted_function():
    _beside_a_twin(torch.jit.script(_spoil))


def write_in_a_scripted_module():
    class Spoils(nn.Module):
        def forward(self, x):
            return _spoil(x)

    _beside_a_twin(torch.jit.script(Spoils()))


def write_by_a_function_under_another_name():
    layer = nn.Identity()
    layer.activation = torch.relu_
    _beside_a_twin(lambda x: layer.activation(x.sigmoid()).sum())


def write_after_a_script_that_writes_nothing():
    """from 1.8"""
    y = torch.jit.script(nn.Linear(4, 4))(_leaf()).sigmoid()
    y += 1  # written: saved-output, y = y + 1
    y.sum().backward()
