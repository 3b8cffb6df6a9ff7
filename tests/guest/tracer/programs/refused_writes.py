"""Writes that torch refuses. The comments are as in saved_then_written.py."""

import torch
import torch.nn.functional as F
from torch import nn


def _leaf():
    return torch.randn(4, 4, requires_grad=True)


def leaf():
    x = _leaf()
    x -= 1  # written: leaf, torch.no_grad()


def view_of_a_leaf():
    """from 1.8"""
    table = nn.Embedding(4, 4)
    table.weight[:, 0] = 0  # written: leaf


def caught_by_the_program():
    x = _leaf()
    try:
        torch.relu_(x)  # written: leaf, x = torch.relu(x)
    except RuntimeError:
        return [x]


def one_of_several_views():
    """from 1.9"""
    first, second = (_leaf() * 2).chunk(2)  # origin
    torch.zeros(2, 4).add_(1)
    first += second  # written: multi-output-view, first = first + second


def base_of_several_views():
    """from 1.9"""
    base, other = _leaf() * 2, _leaf() * 2
    rows = base.unbind()  # origin
    base += 1  # written: multi-output-view
    other += 1
    return [rows[0] * 2]  # needed


def base_written_by_a_function():
    """from 1.9"""
    base = _leaf() * 2
    rows = base.unbind()
    F.relu(base, inplace=True)  # written: multi-output-view
    return [rows[0] * 2]


def view_made_under_no_grad():
    """from 1.8"""
    base = _leaf() * 2
    with torch.no_grad():
        row = base[0]  # origin
    row.mul_(2)  # written: no-grad-view


def row_of_a_padded_batch():
    """from 1.8"""
    for row in torch.zeros(2, 4, 4):
        row[:2].copy_(_leaf()[:2])  # written: no-grad-view


def view_from_a_custom_function():
    """from 1.9"""

    class Identity(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x

        @staticmethod
        def backward(ctx, gradient):
            return gradient

    y = Identity.apply(_leaf() * 2)  # origin
    y += 1  # written: custom-function-view


def several_writes_to_a_view_inside_a_function():
    """from 1.9"""

    class Identity(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x

    class Normalise(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            x -= x.max()  # written: custom-function-view, view again
            x.div_(2)
            return x.sum()

    y = Identity.apply((_leaf() * 2).add_(1))
    return [Normalise.apply(y), y * 2]


def view_that_a_compiled_function_returns():
    """from 2.1"""

    @torch.compile(backend="aot_eager")
    @torch.no_grad()
    def decay(weight, count):
        count += 1
        blocks = weight.view(2, 8)
        blocks.mul_(0.9)  # written: no-grad-view
        return blocks

    decay(_leaf(), torch.zeros(2, 8))


def inference_tensor_from_a_helper():
    """from 1.9"""

    def table():
        size = 4
        return torch.zeros(size)

    with torch.inference_mode():
        cache = table()  # origin
    same = cache
    same[0] = 1  # written: inference-tensor


def full_backward_hook():
    """from 1.9"""
    model = nn.Sequential(nn.Linear(4, 4), nn.ReLU(), nn.Linear(4, 4), nn.ReLU6(inplace=True))
    model[0].register_full_backward_hook(lambda *_: None)
    model[2].register_full_backward_hook(lambda *_: None)  # origin
    model(_leaf())  # written: hook, inplace=False on 3 (ReLU6)


def inference_tensor():
    """from 1.9"""
    with torch.inference_mode():
        cache = torch.zeros(4)  # origin
    cache[0] = 1  # written: inference-tensor


def expanded_tensor():
    grid = torch.zeros(1, 4).expand(4, 4)  # origin
    grid += 1  # written: overlapping-memory, .clone()


def narrower_dtype():
    counts = torch.zeros(4, dtype=torch.long)
    counts += 0.5  # written: dtype, counts = counts + 0.5


def out_argument_with_grad():
    torch.add(_leaf(), 1, out=torch.empty(4, 4))  # written: aliasing


def captured_by_a_transform():
    """from 2.0"""
    total = torch.zeros(())

    def loss(x):
        total.add_(1)  # written: func-transform
        return x.sum()

    torch.func.grad(loss)(torch.ones(4))
