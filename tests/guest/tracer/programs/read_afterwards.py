"""Writes that matter because of who reads the memory afterwards. A comment marks each line to be named."""

import collections
import copy
import functools

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint


def _train(model, optimizer):
    optimizer.zero_grad()
    model(torch.randn(4, 2)).square().mean().backward()


def labels_that_a_loss_masks():
    def loss_of(logits, labels):
        ignored = labels < 0
        labels[ignored] = 0  # warned: aliasing, pass a clone
        return F.cross_entropy(logits, labels, reduction="none")[~ignored].mean()

    labels = torch.tensor([1, -100])
    loss_of(torch.ones(2, 2, requires_grad=True), labels).backward()  # saved
    return [labels.sum()]  # needed


def three_calls_deep_and_in_a_mapping():
    def scale(rows):
        rows.div_(rows.norm())  # warned: aliasing, pass a clone

    def similarity(rows):
        scale(rows)
        return rows @ rows.t()

    def report(batch):
        print(similarity(batch["rows"]))

    batch = collections.UserDict(rows=torch.ones(2, 2))
    report(batch)
    return [batch["rows"]]


def the_same_call_again_and_again():
    def embed(tokens):
        tokens *= 4  # warned: aliasing, pass a clone
        return tokens.sum()

    tokens = torch.ones(2)
    return [embed(tokens) for _ in range(3)]


def a_function_of_torch_on_the_argument():
    def gate(scores):
        torch.sigmoid_(scores)  # warned: aliasing, pass a clone
        return scores.mean()

    scores = torch.ones(2)
    mean = gate(scores)
    return [mean, scores]


def an_update_that_is_sometimes_the_state():
    state = {"momentum": torch.ones(2)}

    def update(is_matrix):
        momentum = state["momentum"]
        if is_matrix:  # noqa: SIM108
            change = momentum / momentum.norm()
        else:
            change = momentum
        change.mul_(0.1)  # warned: aliasing, pass a clone
        return change.sum()

    return [update(False), update(False)]


def a_soft_update_from_itself():
    shared = nn.Linear(2, 2)
    for source, target in zip(shared.parameters(), shared.parameters()):
        target.data.mul_(0.9)  # warned: aliasing, pass a clone
        target.data.add_(source.data, alpha=0.1)


def an_observation_that_a_callee_keeps():
    class Rollout:
        def act(self, observation):
            self.observation = observation  # saved

        def store(self):
            row = self.observation.clone()  # needed
            self.observation = None
            return row

    rollout, position, rows = Rollout(), torch.zeros(2), []
    for _ in range(2):
        rollout.act(position)
        position += 1  # warned: aliasing, clone()
        rows.append(rollout.store())
    return rows


def anchors_of_a_proximal_term():
    model = nn.Linear(2, 1)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    anchors = [weight.detach() for weight in model.parameters()]
    _train(model, optimizer)
    optimizer.step()  # warned: aliasing, clone()
    return [sum((now - then).sum() for now, then in zip(model.parameters(), anchors))]


def two_sums_from_one_call():
    hits = misses = torch.zeros(2)
    hits += 1  # warned: aliasing, clone()
    return [misses]


def a_skip_connection_in_a_list():
    hidden = torch.randn(8)
    skips = [hidden]
    hidden = F.leaky_relu(hidden, inplace=True)  # warned: aliasing, clone()
    return [torch.cat([hidden, skips.pop()])]


def a_weight_on_a_context():
    class Scale(torch.autograd.Function):
        @staticmethod
        def forward(context, x, weight):
            context.factor = weight  # saved
            return x * weight

        @staticmethod
        def backward(context, gradient):
            return context.factor.clone().mul_(gradient), None  # needed

    slot = torch.ones(2)
    y = Scale.apply(torch.ones(2, requires_grad=True), slot)
    slot.fill_(3)  # warned: aliasing, save_for_backward
    y.sum().backward()


def an_input_that_forward_saves_and_then_writes():
    class Square(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            context.save_for_backward(x)
            return x.mul_(x).clone()  # warned: saved-input, save the tensor after the write

        @staticmethod
        def backward(context, gradient):
            return 2 * gradient * context.saved_tensors[0]

    Square.apply(torch.ones(2, requires_grad=True) * 3).sum().backward()


def an_incoming_gradient_that_a_sum_shares():
    """from 2.1"""

    class Reverse(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            return x.clone()

        @staticmethod
        def backward(context, gradient):
            return gradient.neg_()  # warned: aliasing, clone the gradient

    x = torch.ones(2, requires_grad=True)
    (x.exp() + Reverse.apply(x)).square().sum().backward()
    return [x.grad]


def a_parameter_that_is_listed_twice():
    model = nn.Linear(2, 1)
    optimizer = torch.optim.SGD([*model.parameters(), model.bias], 0.1)
    _train(model, optimizer)
    optimizer.step()  # warned: repeated-update, each parameter once


def two_optimizers_with_one_state():
    """from 2.1"""
    model = nn.Linear(2, 1)
    twin = copy.deepcopy(model)
    first, second = (torch.optim.SGD(each.parameters(), 0.1, 0.9) for each in (model, twin))
    _train(model, first)
    first.step()
    second.load_state_dict(first.state_dict())
    _train(twin, second)
    second.step()  # warned: aliasing, copy.deepcopy


def a_target_network_on_the_same_memory():
    model, target = nn.Linear(2, 1), nn.Linear(2, 1)
    target.weight.data = model.weight.data
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    _train(model, optimizer)
    optimizer.step()  # warned: aliasing, .data.copy_
    return [target(torch.ones(2))]


def an_activation_that_is_a_view_of_a_weight():
    def ablate(layer, inputs, activation):
        activation[:] = 0  # warned: aliasing, Write to a clone

    table, point = nn.Parameter(torch.ones(4, 2)), nn.Identity()
    point.register_forward_hook(ablate)
    with torch.no_grad():
        point(table[:2])
    return [table]


def a_step_inside_autocast():
    model = nn.Linear(2, 1)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    with torch.autocast("cpu"):
        for _ in range(2):
            _train(model, optimizer)
            optimizer.step()  # written silently: aliasing, End the autocast block


def a_cast_without_gradients():
    """until 2.10"""
    trunk, head = nn.Linear(2, 2), nn.Linear(2, 1)
    with torch.autocast("cpu"):
        with torch.no_grad():
            draft = trunk(torch.ones(1, 2))  # warned: lost-write, clear_autocast_cache
        loss = head(trunk(draft)).sum()
    loss.backward()


def a_checkpoint_without_a_trained_input():
    """from 1.13"""
    trunk, head = nn.Linear(2, 2), nn.Linear(2, 1)
    hidden = checkpoint(trunk, torch.ones(2), use_reentrant=True)  # warned: lost-write, use_reentrant=False
    head(hidden).sum().backward()


def a_dropped_result():
    scores = torch.ones(2)
    scores.masked_fill(scores > 0, 0)  # warned: lost-write, masked_fill_()
    return [scores]


def a_copy_that_is_read_only_before_the_write():
    weight = torch.arange(6.0).view(2, 3).t()
    flat = weight.reshape(-1)
    smallest = flat.abs().argmax()
    flat[smallest] = 0  # warned: lost-write
    return [weight]


def a_swap_of_views():
    image = torch.arange(4.0).view(2, 2)
    image[0], image[1] = image[1], image[0]  # written silently: overlapping-memory, swap with one index
    return [image]


def a_sum_at_repeated_positions():
    totals, terms = torch.zeros(2), torch.ones(3)
    totals[torch.tensor([0, 1, 1])] += terms  # warned: lost-write, index_add_
    return [totals]


def a_write_in_the_closure_of_a_step():
    weight = torch.ones(2, requires_grad=True)

    def closure():
        hidden = weight.exp()
        hidden += 1  # written: saved-output
        hidden.sum().backward()

    torch.optim.Adam([weight]).step(closure)


def an_early_step_under_a_retained_graph():
    encoder = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 1))
    optimizer = torch.optim.SGD(encoder.parameters(), 0.1)
    codes = []
    for _ in range(2):
        codes.append(encoder(torch.ones(2)))
        if len(codes) == 1:
            codes[0].backward(retain_graph=True)
            optimizer.step()  # written: step-before-backward
    codes[0].backward()


def a_cache_that_keeps_its_graph():
    weight, cache = torch.ones(2, requires_grad=True), torch.zeros(2, 2)
    for position in range(2):
        cache[position] = weight.exp()  # written: recurrent-state, cache.detach()
        cache.sum().backward()


def a_part_that_is_computed_from_itself():
    out = torch.ones(2, 2, requires_grad=True) * 2
    out[:, 1] = out[:, 1].sin()  # written: saved-input, new_values = out[:, 1].sin(); out = out.clone()
    out.sum().backward()


def a_write_that_the_compiler_traces():
    """from 2.4"""

    def block(x):
        hidden = x * 2
        spread = hidden.std()
        hidden[0] = 0  # written: saved-output, hidden = hidden.clone()
        return hidden.sum() + spread

    torch.compiler.reset()
    torch.compile(block, backend="aot_eager")(torch.arange(3.0).requires_grad_()).backward()


def a_hook_on_a_view_that_is_written():
    x = torch.randn(4, requires_grad=True)
    y = (x * 2).view(2, 2)
    y.register_hook(lambda gradient: gradient * 0.5)
    y += 1  # warned: hook, write to a clone
    y.sum().backward()  # needed
    return [x.grad]


def a_hook_that_would_have_gathered_a_weight():
    """from 2.1"""
    x, weight = torch.randn(2, 4, requires_grad=True), torch.randn(4, 4)
    storage = weight.untyped_storage()
    y = (x @ weight).view(8)
    storage.resize_(0)
    y.register_hook(lambda _: storage.resize_(64) and None)
    y += 1  # written: hook, write to a clone
    y.sum().backward()


def a_forward_hook_that_reads_the_input():
    def keep(module, inputs, output):
        seen.extend(each.clone() for each in inputs)  # needed

    seen, model = [], nn.Sequential(nn.Linear(4, 8), nn.ReLU(inplace=True))
    model[1].register_forward_hook(keep)
    model(torch.randn(3, 4))  # warned: hook, forward pre-hook
    return seen


def a_logged_loss_that_gets_a_penalty():
    weight, history = torch.randn(4, requires_grad=True), []
    loss = weight.sum()
    history.append(loss.detach())  # saved
    loss += weight.square().sum()  # warned: aliasing, Keep a copy
    return [torch.stack(history)]  # needed


def tokens_that_are_read_under_a_mask():
    def hide(tokens, mask):
        tokens[mask] = 0  # warned: aliasing, pass a clone
        return tokens

    tokens = torch.arange(1, 9)
    mask = tokens > 6
    hidden = hide(tokens, mask)
    return [hidden, tokens[mask]]  # needed


def returns_under_a_new_name():
    def discount(rewards):
        returns = rewards
        for step in (2, 1, 0):
            returns[step] += 0.9 * returns[step + 1]  # warned: aliasing, pass a clone
        return returns

    rewards = torch.ones(4)
    returns = discount(rewards)
    return [returns, rewards.sum()]


def an_attack_that_moves_its_own_centre():
    def attack(clean):
        moved = clean.detach()
        moved += 0.5  # warned: aliasing, pass a clone
        return clean + (moved - clean).clamp(-0.1, 0.1)

    images = torch.rand(4)
    return [attack(images)]


def positions_that_gather_their_inputs():
    class Embed(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("positions", torch.arange(8.0).sin())

        def forward(self, x):
            hidden = self.positions[: len(x)]  # saved
            hidden += x  # warned: aliasing, Compute a new tensor
            return hidden.tanh()

    embed = Embed()
    return [embed(torch.randn(4)) for _ in range(2)]


def a_cached_mask_that_is_narrowed():
    @functools.lru_cache(maxsize=None)
    def causal(size):
        return torch.ones(size, size).tril().bool()

    counts = []
    for length in (3, 2):
        mask = causal(4)
        mask &= torch.arange(4) < length  # warned: aliasing, Compute a new tensor
        counts.append(mask.sum())
    return counts


def a_root_that_is_taken_of_the_average_itself():
    class Scaled(torch.optim.Optimizer):
        @torch.no_grad()
        def step(self):
            for weight in self.param_groups[0]["params"]:
                squares = self.state[weight].setdefault("squares", torch.zeros_like(weight))
                squares.lerp_(weight.grad.square(), 0.1)  # needed
                scale = squares.sqrt_().add_(1e-8)  # warned: aliasing, Call sqrt()
                weight.addcdiv_(weight.grad, scale, value=-0.01)

    model = nn.Linear(2, 2)
    optimizer = Scaled(model.parameters(), {})
    for _ in range(2):
        _train(model, optimizer)
        optimizer.step()


def an_average_in_the_first_clients_weights():
    def average(states):
        merged = dict(states[0])
        for key in merged:
            merged[key] += states[1][key]  # warned: aliasing, copy.deepcopy
            merged[key] = merged[key] / 2
        return merged

    server, *clients = (nn.Linear(4, 4) for _ in range(3))
    server.load_state_dict(average([each.state_dict() for each in clients]))
    return [clients[0](torch.ones(4))]  # needed
