"""Writes that first happen once the trace function has gone to rest.

No line here may name an in-place function or `out=`, since the trace function would then stay awake.
"""

import sys

import torch
from torch import nn

LAST = 44


def _is_last(step):
    memory = sys.modules.get("gradcase.guest.torch_api.memory")
    if step == LAST and memory and memory.TELLS_BORROWED:  # or `array` keeps it awake
        assert sys.gettrace() is None
    return step == LAST


def method():
    for step in range(LAST + 1):
        is_last = _is_last(step)
        y = torch.ones(2, requires_grad=True).exp()
        if is_last:
            y += 1  # written: saved-output
        y.sum().backward()


def layers_that_meet_a_saved_tensor():
    relu, dropout = nn.ReLU(inplace=True), nn.Dropout(inplace=True)
    for step in range(LAST + 1):
        is_last = _is_last(step)
        x = torch.ones(2, requires_grad=True)
        first, second = x.exp(), x.tanh()
        first = relu(first if is_last else first * 2)  # written: saved-output, inplace=False
        second = dropout(second if is_last else second * 2)  # written: saved-output, inplace=False
        (first + second).sum().backward()


def array():
    scale = torch.ones(2)
    numbers = scale.numpy()
    for step in range(LAST + 1):
        y = torch.ones(2, requires_grad=True) * scale
        if step == LAST:
            numbers[0] = 5  # written silently: aliasing
        y.sum().backward()


def foreach_step_between_two_losses():
    """from 1.13"""
    layer = nn.Linear(2, 2)
    optimizer = torch.optim.SGD(layer.parameters(), 0.1, foreach=True)
    for step in range(LAST + 1):
        first, second = (layer(torch.ones(2, requires_grad=True)).sum() for _ in range(2))
        first.backward()
        if step == LAST:
            optimizer.step()  # written: step-before-backward
        second.backward()


def lost_write():
    for step in range(LAST + 1):
        is_last = _is_last(step)
        y = torch.ones(2, requires_grad=True) * 2
        if is_last:
            y[y > 0].zero_()  # written silently: lost-write
        y.sum().backward()


def kept_after_a_long_loop_in_a_helper():
    def count():
        total = 0
        for number in range(200_000):
            total += number

    x = torch.ones(2)
    count()
    previous = x
    x += 1  # warned: aliasing, clone()
    return [x - previous]
