"""A short training that uses one feature of a GPU: training.py FEATURE DEVICE (faulty | correct)"""

import contextlib
import statistics
import sys
import time
from typing import Any

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

FEATURE, DEVICE, FORM = sys.argv[1:]
IS_TIMED = FEATURE == "cost"
WIDTH, DEPTH, BATCH = (64, 8, 64 if DEVICE == "cuda" else 2) if IS_TIMED else (8, 1, 4)

torch.manual_seed(0)
blocks = [(nn.Conv2d(WIDTH, WIDTH, 3, padding=1), nn.BatchNorm2d(WIDTH), nn.SiLU()) for _ in range(DEPTH)]
body = nn.Sequential(*(layer for block in blocks for layer in block))
recurrent = nn.ModuleList(kind(WIDTH, WIDTH, num_layers=2, dropout=0.5) for kind in (nn.LSTM, nn.GRU))
head = nn.Linear(WIDTH, 3)
model = nn.ModuleList([body, head, *(recurrent if FEATURE == "rnn" else ())]).to(DEVICE)
optimizer = torch.optim.Adam(model.parameters(), 1e-3, **({"fused": True} if FEATURE == "fused" else {}))


def batch() -> Any:
    side = 32 if IS_TIMED else 6
    return torch.randn(BATCH, WIDTH, side, side).to(DEVICE)


if FEATURE == "compile":
    body = torch.compile(body)
elif FEATURE == "cuda-graphs":
    body = torch.cuda.make_graphed_callables(body, (batch(),))


def features(images: Any) -> Any:
    if FEATURE == "checkpoint":  # its second run is on the device's own thread
        return checkpoint(body, images.requires_grad_(), use_reentrant=True)
    maps = body(images)
    if FEATURE == "atomics":  # whose backward adds in no fixed order
        return nn.functional.interpolate(maps, scale_factor=3, mode="bilinear", align_corners=False)
    return maps


def loss_of(images: Any) -> Any:
    rows = features(images).mean(-1).permute(2, 0, 1)
    for layer in recurrent if FEATURE == "rnn" else ():
        rows = layer(rows)[0]
    gated = torch.tanh(rows)
    if FORM == "faulty":
        gated += rows  # the write
    else:
        gated = gated + rows
    return head(gated).float().square().mean()


times = []
for _ in range(20 if IS_TIMED else 4):
    images, began = batch(), time.perf_counter()
    with torch.autocast(DEVICE) if FEATURE == "autocast" else contextlib.nullcontext():
        loss = loss_of(images)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    loss.item()  # waits for the device
    times.append(time.perf_counter() - began)
if IS_TIMED:
    print("seconds", statistics.median(times[5:]))
