"""Programs in which there is nothing to find. Each returns tensors that tracing must not change."""

import copy
import gc
import weakref

import torch
import torch.nn.functional as F
import torchvision
from torch import nn
from torch.utils.checkpoint import checkpoint


def _train(model, loss_of):
    """Adam with accumulation, clipping and a moving average."""
    average = copy.deepcopy(model)
    adam = torch.optim.Adam(model.parameters())
    for _ in range(2):
        adam.zero_grad()
        for _ in range(2):
            loss = loss_of(model)
            loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        adam.step()
        for slow, fast in zip(average.parameters(), model.parameters()):
            slow.data.mul_(0.9).add_(fast.data, alpha=0.1)
    return [loss, *list(model.parameters())[:4], *list(model.buffers())[:4]]


def _classify(model):
    return F.cross_entropy(model(torch.randn(2, 3, 32, 32)), torch.tensor([0, 1]))


def resnet():
    block = torchvision.models.resnet.BasicBlock
    return _train(torchvision.models.ResNet(block, [1, 1, 1, 1], num_classes=2), _classify)


def densenet_with_checkpoints():
    model = torchvision.models.DenseNet(4, (2, 2), 8, drop_rate=0.1, num_classes=2, memory_efficient=True)
    return _train(model, _classify)


def mobilenet():
    return _train(torchvision.models.mobilenet_v3_small(num_classes=2), _classify)


def transformer():
    return _train(
        nn.Transformer(8, 2, 1, 1, 16), lambda model: model(*torch.randn(2, 3, 2, 8)).square().mean()
    )


def lstm():
    return _train(nn.LSTM(4, 4, 2, dropout=0.1), lambda model: model(torch.randn(3, 2, 4))[0].sum())


def layers_that_change_what_they_save():
    model = nn.Sequential(
        nn.utils.spectral_norm(nn.Conv1d(4, 4, 1)),
        nn.InstanceNorm1d(4, affine=True, track_running_stats=True),
        nn.RReLU(),
        nn.BatchNorm1d(4),
    )
    return _train(model, lambda model: model(model(torch.randn(2, 4, 5))).square().sum())


def batch_norm_called_directly():
    x, mean, variance = torch.randn(4, 4, requires_grad=True), torch.zeros(4), torch.ones(4)
    torch.batch_norm(x, None, None, mean, variance, True, 0.1, 1e-5, False).sin().sum().backward()
    return [x.grad, mean]


def checkpoint_without_reentry():
    """from 1.13"""

    def loss_of(model):
        output = checkpoint(model, torch.randn(4, 4), use_reentrant=False)
        return output.square().sum()

    return _train(nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.ReLU(True), nn.Dropout()), loss_of)


def hooks_that_copy():
    x = torch.randn(4, requires_grad=True)
    with torch.autograd.graph.saved_tensors_hooks(
        lambda tensor: tensor.half(), lambda tensor: tensor.float()
    ):
        y = x.exp()
    y += 1
    y.sum().backward()
    return [x.grad]


def writes_that_backward_never_meets():
    x, memory = torch.randn(4, requires_grad=True), torch.ones(8)
    unused = x.exp()
    unused += 1
    y = x * memory[:4]
    memory.data[4:] = 0
    memory.data.neg_()
    memory.data.neg_()
    y.sum().backward()
    return [x.grad]


def gradient_penalty():
    def loss_of(model):
        x = torch.randn(2, 4, requires_grad=True)
        (gradient,) = torch.autograd.grad(model(x).sum(), x, create_graph=True)
        return gradient.square().sum()

    return _train(nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 1)), loss_of)


def unusual_tensors():
    x = torch.randn(96, 96, requires_grad=True)
    spectrum = torch.fft.fft(x)
    terms = [
        (spectrum * spectrum.conj()).real,
        torch.sparse.mm(torch.eye(96).to_sparse(), x),
        x[:, ::2].sin(),
        x[:1].expand(200, 96).cos(),
        x[:0].exp(),
        x.bfloat16().t().repeat(2, 2).sin().float(),
        x.masked_fill(x.t() > 0, 0) * 2.5,
    ]
    sum(term.sum() for term in terms).backward()
    return [x.grad]


def tensor_subclass():
    calls = []

    class Logged(torch.Tensor):
        @classmethod
        def __torch_function__(cls, function, types, args=(), kwargs=None):
            calls.append(function.__name__)
            return super().__torch_function__(function, types, args, kwargs or {})

    x = torch.randn(4, requires_grad=True)
    y = x.as_subclass(Logged).sin()
    y += 1
    y.sum().backward()
    return [x.grad, torch.tensor(len(calls))]


def attribute_of_a_saved_parameter():
    class Scale(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(None, x)
            return x * 2

        @staticmethod
        def backward(ctx, gradient):
            return gradient * ctx.saved_tensors[1].factor

    weight = nn.Parameter(torch.ones(4))
    weight.factor = 2
    Scale.apply(weight).sum().backward()
    return [weight.grad]


def graphs_are_freed_without_the_collector():
    gc.disable()
    try:
        x = torch.randn(4, 4)
        alive = weakref.ref(x)
        y = nn.Linear(4, 4)(x).relu_().softmax(0) + 1
        y[:2].sigmoid_()
        y += 1
        del x, y
        return [torch.tensor(alive() is None)]
    finally:
        gc.enable()


def func_transform():
    """from 2.0"""
    return [torch.func.vmap(torch.func.grad(lambda x: x.sin().mul_(2).sum()))(torch.ones(2, 4))]


def compiled():
    """from 2.4"""
    torch.compiler.reset()
    graphs = []

    def backend(graph, inputs):
        graphs.append(graph)
        return torch._dynamo.lookup_backend("aot_eager")(graph, inputs)

    def block(x):
        y = x.sin() * 2
        y += 1
        y[0] = y.data[1]
        return y.relu_()

    x = torch.randn(4, requires_grad=True)
    torch.compile(block, backend=backend, fullgraph=True)(x.exp()).sum().backward()
    return [x.grad, torch.tensor(len(graphs))]


def traced_and_scripted_modules():
    """until 2.13"""
    layers = nn.Sequential(nn.Linear(200, 200), nn.ReLU(inplace=True), nn.Linear(200, 2))
    x = torch.randn(2, 200)
    traced = torch.jit.trace(layers, x)
    for model in (traced, torch.jit.script(layers)) * 3:
        model(x).square().sum().backward()
    return [layers[0].weight.grad, torch.tensor(len(list(traced.inlined_graph.nodes())))]


def exported():
    """from 2.4"""
    model, x = nn.Sequential(nn.Linear(4, 4), nn.ReLU(inplace=True)), torch.randn(2, 4, requires_grad=True)
    program = torch.export.export(model, (x,))
    program.module()(x).sum().backward()
    return [x.grad, torch.tensor(len(program.graph.nodes))]


def loader_with_workers():
    batches = iter(torch.utils.data.DataLoader(torch.randn(8, 4), batch_size=2, num_workers=1))
    return _train(nn.Linear(4, 1), lambda model: model(next(batches)).square().sum())
