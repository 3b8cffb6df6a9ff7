"""Correct programs that look like those of read_afterwards.py. Only their structure tells them apart."""

import io

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint


def stores_that_their_owner_reads():
    def mark(visited, node):
        visited[node] = True
        return visited.sum()

    def leap(position, speed):
        speed -= 0.1 * position
        position += 0.1 * speed
        return speed.square().sum() + position.square().sum()

    def average(mean, value):
        mean.mul_(0.9).add_(value, alpha=0.1)
        return value - mean

    def cache(past, token, position):
        past[position] = token
        return past[: position + 1].mean(0)

    def ring(window, token):
        window[:-1] = window[1:].clone()
        window[-1] = token
        return window.sum(0)

    def count(table, position):
        table[position] += 1
        return table.max()

    def scratch(space, token):
        space.copy_(token)
        space *= 2
        return space.sum()

    window, table, space = torch.randn(3, 2), torch.ones(3), torch.ones(2)
    visited, state, mean, past = torch.zeros(3).bool(), torch.randn(2, 2), torch.ones(2), torch.randn(3, 2)
    position, speed, seen = state[0], state[1], []
    for step in range(3):
        seen += [mark(visited, step), leap(position, speed), average(mean, speed), cache(past, mean, step)]
        seen += [visited.float(), position + speed, mean * 2, past.sum()]
        seen += [ring(window, mean), count(table, step), scratch(space, mean)]
        seen += [window + space, table * 2]
    return seen


def writes_that_are_the_purpose():
    def clip(gradient):
        norm = gradient.norm()
        gradient /= norm
        return norm

    def eliminate(matrix):
        for column in range(len(matrix) - 1):
            matrix[column + 1 :] -= matrix[column + 1 :, column, None] * matrix[column]
        return matrix.diagonal().sum()

    def double(x, in_place):
        if not in_place:
            x = x.clone()
        x *= 2
        return x

    gradient, matrix, x = torch.ones(2), torch.ones(2, 2), torch.ones(2)
    results = [clip(gradient), eliminate(matrix), double(x, True)]
    return [*results, gradient + x, matrix * 2]


def changes_that_no_reader_meets():
    def centre(row):
        row -= 1
        return row.sum()

    def limit(x):
        x.clamp_(max=1)
        return x.sum()

    rows, static, fixed = torch.ones(3, 2), torch.ones(2), torch.full([2], 2.0)
    sums = []
    for number in range(3):
        sums.append(rows[number].sum())
        total = centre(rows[number])
        static.copy_(torch.randn(2))
        other = centre(static)
        third = limit(fixed)
        sums += [total, other, third, static.new_zeros(1), torch.tensor(static.shape)]
    return sums


def two_branches_that_both_rectify():
    first, second = (nn.Sequential(nn.ReLU(inplace=True), nn.Linear(8, 1)) for _ in range(2))
    with torch.no_grad():
        hidden = torch.randn(8)
        one = first(hidden)
        other = second(hidden)
    return [one, other]


def a_hook_that_only_counts_signs():
    model, seen = nn.Sequential(nn.Linear(2, 8), nn.ReLU(inplace=True)), {}
    model[0].register_forward_hook(lambda layer, inputs, output: seen.update(first=output.detach()))
    model(torch.randn(2))
    return [(seen["first"] > 0).sum()]


def a_state_that_is_saved_at_the_end():
    model = nn.Linear(2, 1)
    state = model.state_dict()
    model(torch.ones(2)).backward()
    torch.optim.SGD(model.parameters(), 0.1).step()
    torch.save(state, io.BytesIO())


def autocast_around_each_forward_pass():
    model = nn.Linear(2, 1)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for _ in range(3):
        with torch.no_grad(), torch.autocast("cpu"):
            target = model(torch.ones(1, 2))
        with torch.autocast("cpu"):
            loss = F.mse_loss(model(torch.randn(1, 2)).float(), target.float())
        loss.backward()
        optimizer.step()
    return [model.weight]


def a_checkpointed_teacher():
    """from 1.13"""
    teacher, student = nn.Linear(2, 1), nn.Linear(2, 1)
    with torch.no_grad():
        target = checkpoint(teacher, torch.ones(2), use_reentrant=True)
    (student(torch.ones(2)) - target).backward()


def parameters_on_one_flat_buffer_and_in_two_optimizers():
    flat = torch.ones(4)
    weights = [nn.Parameter(flat[:2]), nn.Parameter(flat[2:])]
    for optimizer in [torch.optim.SGD(weights, 0.1, 0.9) for _ in range(2)] * 2:
        (weights[0] + weights[1]).sum().backward()
        optimizer.step()
    return [flat]


def assignments_that_are_right():
    rows, scores = torch.arange(4.0).view(2, 2), torch.ones(3)
    rows[0], rows[1] = rows[1].clone(), rows[0].clone()
    scores[torch.tensor([0, 0])] -= 0.5
    scores[torch.tensor([0, 1])] += rows[0]
    for _ in range(3):
        scores.add(1)
    return [rows, scores]


def the_dropout_state_of_cudnns_rnn():
    """from 2.4"""

    def forward(x, weights, stride, buffer, hidden, *rest):
        rest[-1].numpy()[:] += 1  # as cuDNN advances its generators
        return x * weights[0], hidden.clone(), hidden.clone(), torch.zeros(1).byte(), torch.zeros(1)

    def backward(x, weights, stride, buffer, hidden, *rest):
        return x * 1, hidden * 0, hidden * 0, [torch.ones(2)]

    kernels = torch.library.Library("aten", "IMPL")
    kernels.impl("_cudnn_rnn", forward, "CPU")
    kernels.impl("_cudnn_rnn_backward", backward, "CPU")
    weight, hidden, state = torch.ones(2, requires_grad=True), torch.zeros(1, 1, 2), torch.zeros(8).byte()
    settings = (2, 2, 0, 1, False, 0.5, True, False, [])
    torch._cudnn_rnn(torch.ones(1, 1, 2), [weight], 4, None, hidden, hidden, *settings, state)[
        0
    ].sum().backward()
    kernels._destroy()
    return [weight.grad]


def second_names_for_tensors_that_cannot_be_asked():
    """from 2.0"""

    def kept_under_a_transform(x):
        alias = x
        return alias.sum()

    parts = (torch.ones(2, 2, requires_grad=True) * 2).unbind()
    with torch.no_grad():
        parts[0].add_(1)
    other = parts  # noqa: F841 (asking one of these whether it is a leaf raises)
    return [torch.func.grad(kept_under_a_transform)(torch.ones(2))]


def hooks_that_a_write_does_not_spoil():
    def measure(module, inputs, output):
        first = inputs[0]
        seen.append(output.mean() * first.numel() * len([each.shape for each in inputs]))

    seen, model = [], nn.Sequential(nn.Linear(4, 8), nn.ReLU(inplace=True))
    model[1].register_forward_pre_hook(lambda module, inputs: seen.append(inputs[0].clone()))
    model[1].register_forward_hook(measure)
    y = model(torch.randn(3, 4)) * 2
    y.register_hook(seen.append)
    y += 1
    rows = y.view(24)
    rows += 1
    rows.register_hook(seen.append)
    rows.sum().backward()
    return seen


def states_that_are_updated_through_a_short_name():
    class Memory(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("sums", torch.zeros(8))
            self.register_buffer("centres", torch.randn(8))

        def forward(self, x):
            sums = self.sums[: len(x)]
            sums += x
            centres = self.centres[: len(x)]
            centres += 0.1 * (x - centres)
            return sums + centres

    def row_for(key):
        if key not in rows:
            rows[key] = torch.randn(4)
        return rows[key]

    memory, rows, results = Memory(), {}, []
    for _ in range(3):
        results.append(memory(torch.randn(4)))
        row = row_for(0)
        row -= 0.1 * results[-1]
    return [*results, rows[0]]


def an_optimizer_with_scratch_in_its_state():
    class Scaled(torch.optim.Optimizer):
        @torch.no_grad()
        def step(self):
            for weight in self.param_groups[0]["params"]:
                momentum = self.state[weight].setdefault("momentum", torch.zeros_like(weight))
                scratch = self.state[weight].setdefault("scratch", torch.zeros_like(weight))
                direction = momentum.mul_(0.9).add_(weight.grad)
                torch.mul(weight.grad, weight.grad, out=scratch)
                scratch.add_(1e-8)
                scale = scratch.sqrt_()
                weight.addcdiv_(direction, scale, value=-0.01)

    weight = torch.randn(4, requires_grad=True)
    optimizer = Scaled([weight], {})
    for _ in range(3):
        weight.square().sum().backward()
        optimizer.step()
    return [weight]


def an_average_that_every_client_loads():
    def average(states):
        merged = dict(states[0])
        for key in merged:
            merged[key] += states[1][key]
            merged[key] /= 2
        return merged

    clients = [nn.Linear(4, 4) for _ in range(2)]
    state = average([each.state_dict() for each in clients])
    for each in clients:
        each.load_state_dict(state)
    return [each(torch.ones(4)) for each in clients]
