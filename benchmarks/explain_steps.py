"""The measurements of explain.py. This file runs inside the pinned environment, and prints JSON."""

from __future__ import annotations

import contextlib
import importlib.util
import json
import resource
import sys
import time
import warnings
from typing import Any, Callable, ContextManager

import torch


def enter(mode: str) -> ContextManager[Any]:
    if mode == "plain":
        return contextlib.nullcontext()
    if mode == "anomaly mode":
        context: ContextManager[Any] = torch.autograd.detect_anomaly()
        return context
    from gradcase.guest.tracer import trace

    return trace(content_checks=mode == "explain")


class Samples(torch.utils.data.Dataset):  # type: ignore[misc]
    def __init__(self) -> None:
        self.rows, self.labels = torch.randn(256, 64), torch.randint(10, [256])

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        row = self.rows[index].clone()
        row += 0.1 * torch.randn(64)
        return row, self.labels[index]


def python_loops() -> int:
    total = 0
    for number in range(100_000):
        total += number % 7
    return total


def make_step(name: str) -> Callable[[], None]:
    if name == "ResNet-18":
        import torchvision

        model, batch = torchvision.models.resnet18(num_classes=10), torch.randn(8, 3, 112, 112)
    elif name == "transformer":
        layer = torch.nn.TransformerEncoderLayer(128, 4, 512, batch_first=True)
        encoder = torch.nn.TransformerEncoder(layer, 2, enable_nested_tensor=False)
        model = torch.nn.Sequential(encoder, torch.nn.Flatten(), torch.nn.Linear(32 * 128, 10))
        batch = torch.randn(8, 32, 128)
    else:
        linear, relu = torch.nn.Linear, torch.nn.ReLU
        model = torch.nn.Sequential(linear(64, 128), relu(), linear(128, 128), relu(), linear(128, 10))
        batch = torch.randn(32, 64)
    labels = torch.randint(10, [len(batch)])
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)

    def train(batch: Any, labels: Any) -> None:
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(model(batch), labels)
        if name == "Python loops":
            python_loops()
        loss.backward()
        optimizer.step()

    loader = torch.utils.data.DataLoader(Samples(), batch_size=256, shuffle=True)
    return lambda: train(*next(iter(loader)) if name == "DataLoader" else (batch, labels))


def seconds(step: Callable[[], None]) -> float:
    start = time.process_time()
    step()
    return time.process_time() - start


def peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def serve(model: str, mode: str) -> None:
    """For each number on standard input, take that many steps. The host interleaves the modes."""
    torch.manual_seed(0)
    step = make_step(model)
    with enter(mode):
        for line in sys.stdin:
            times = [seconds(step) for _ in range(int(line))]
            print(json.dumps([sum(times) / len(times), sum(times), peak_megabytes()]), flush=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    spec: Any = importlib.util.spec_from_file_location("gradcase", sys.argv[1])
    sys.modules["gradcase"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["gradcase"])
    serve(*sys.argv[2:])
