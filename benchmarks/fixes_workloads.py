"""Runs in a pinned release: times one founding case's faulty code and its fixes. Prints JSON.

usage: fixes_workloads.py CASE DEVICE ROUNDS
Each workload is the part of the model that holds the fault, at the size of its report.
"""

from __future__ import annotations

import json
import platform
import sys
import time
from typing import Any, Callable, Dict, Tuple

import torch
from torch import nn
from torch.nn import functional

Workload = Tuple[str, Dict[str, Callable[[], None]]]
CASE, DEVICE, ROUNDS = sys.argv[1:]
ORIGINAL, FIX = "the original", "the fix"


def training(forward: Callable[[Any], Any], **variants: Any) -> dict[str, Callable[[], None]]:
    def step(variant: Any) -> Callable[[], None]:
        return lambda: torch.stack([output.mean() for output in forward(variant)]).sum().backward()

    return {name: step(variant) for name, variant in variants.items()}


def either(forward: Callable[[bool], Any]) -> dict[str, Callable[[], None]]:
    return training(forward, **{ORIGINAL: False, FIX: True})


def random(*shape: int) -> Any:
    return torch.randn(*shape, device=DEVICE, requires_grad=True)


def threedetr_dropout() -> Workload:
    def layers(count: int, attentions: int, hidden: int) -> Any:
        def parts() -> Any:
            attending = [nn.MultiheadAttention(256, 4, 0.1) for _ in range(attentions)]
            return nn.ModuleList(
                [*attending, nn.LayerNorm(256), nn.Linear(256, hidden), nn.Linear(hidden, 256)]
            )

        return nn.ModuleList(parts() for _ in range(count)).to(DEVICE)

    def run(stack: Any, x: Any, memory: Any, after_relu: bool, others: bool) -> Any:
        for *attentions, norm, widen, narrow in stack:
            for attend, source in zip(attentions, (None, memory)):
                query = norm(x)
                keys = query if source is None else source
                x = x + functional.dropout(attend(query, keys, keys)[0], 0.1, inplace=others)
            hidden = functional.dropout(widen(norm(x)).relu(), 0.1, inplace=after_relu)
            x = x + functional.dropout(narrow(hidden), 0.1, inplace=others)
        return x

    encoder, decoder, points, queries = (
        layers(3, 1, 128),
        layers(8, 2, 256),
        random(2048, 1, 256),
        random(256, 1, 256),
    )
    variants = {
        ORIGINAL: (True, True),
        "making only the dropout after the ReLU out of place": (False, True),
        "making every dropout out of place": (False, False),
    }
    steps = training(
        lambda flags: [run(decoder, queries, run(encoder, points, None, *flags), *flags)], **variants
    )
    return "a step of 3 encoder and 8 decoder layers on 2,048 points and 256 queries", steps


def solov2_mask_head_iadd() -> Workload:
    def tower(level: int) -> Any:
        stages = []
        for depth in range(max(level, 1)):
            stages += [nn.Conv2d(128 if depth else 256, 128, 3, padding=1), nn.GroupNorm(32, 128), nn.ReLU()]
            stages += [nn.Upsample(scale_factor=2, mode="bilinear", align_corners=False)] * bool(level)
        return nn.Sequential(*stages).to(DEVICE)

    levels = [
        (tower(level), torch.randn(8, 256, 200 >> level, 200 >> level, device=DEVICE)) for level in range(4)
    ]

    def forward(fixed: bool) -> Any:
        total, *others = (layers(features) for layers, features in levels)
        for other in others:
            total = total + other if fixed else total.add_(other)
        return [total]

    return "a step of the mask head's towers on 8 maps of 200 by 200", either(forward)


def top_down(channels: int, mode: str) -> dict[str, Callable[[], None]]:
    def lateral(width: int) -> Any:
        return nn.Sequential(nn.Conv2d(width, channels, 1), nn.BatchNorm2d(channels), nn.ReLU()).to(DEVICE)

    levels = [
        (lateral(128 << level), random(2, 128 << level, 128 >> level, 128 >> level)) for level in range(4)
    ]
    corners = {"align_corners": False} if mode == "bilinear" else {}

    def forward(fixed: bool) -> Any:
        laterals = [layers(features) for layers, features in levels]
        for level in (2, 1, 0):
            coarser = functional.interpolate(laterals[level + 1], scale_factor=2, mode=mode, **corners)
            laterals[level] = laterals[level] + coarser if fixed else laterals[level].add_(coarser)
        return laterals

    return either(forward)


def mmseg_upernet_iadd() -> Workload:
    return "a step of the lateral and top-down paths on Swin-B's features of two 512 by 512 images", top_down(
        512, "bilinear"
    )


def mmseg_fpn_iadd() -> Workload:
    return "a step of the lateral and top-down paths on Swin-B's features of two 512 by 512 images", top_down(
        256, "nearest"
    )


def effdet_bifpn_relu6_hook() -> Workload:
    effdet: Any = __import__("effdet")
    config = effdet.get_efficientdet_config("tf_efficientdet_lite0")
    model = effdet.EfficientDet(config, pretrained_backbone=False).to(DEVICE)
    flagged = [module for module in model.modules() if getattr(module, "inplace", False)]
    images = torch.randn(2, 3, *config.image_size, device=DEVICE)

    def forward(fixed: bool) -> Any:
        for module in flagged:
            module.inplace = not fixed
        return [output for head in model(images) for output in head]

    return "a step of EfficientDet-Lite0 on two 320 by 320 images, without the hook", either(forward)


def torchvision_fasterrcnn_padding() -> Workload:
    images = [torch.rand(3, 800, 800, device=DEVICE) for _ in range(2)]

    def pad(fixed: bool) -> None:
        for _ in range(50):
            batch = images[0].new_zeros(2, 3, 800, 800)
            for row, image in zip((batch[0], batch[1]) if fixed else batch, images):
                row.copy_(image)

    steps = {ORIGINAL: lambda: pad(False), FIX: lambda: pad(True)}
    return "padding two 800 by 800 images that need no gradient, 50 times", steps


def seconds(step: Callable[[], None]) -> float:
    clock = time.perf_counter if DEVICE == "cuda" else time.process_time
    start = clock()
    step()
    if DEVICE == "cuda":
        torch.cuda.synchronize()
    return round(clock() - start, 5)


def main() -> None:
    torch.set_num_threads(1)
    workload, steps = globals()[CASE]()
    times: dict[str, list[float]] = {name: [] for name in steps}
    for number in range(int(ROUNDS) + 1):
        for name in list(steps)[:: 1 if number % 2 else -1]:
            times[name].append(seconds(steps[name]))
    hardware = torch.cuda.get_device_name() if DEVICE == "cuda" else f"one {platform.machine()} thread"
    variants = [
        {"name": name, "seconds": each[1:]} for name, each in times.items()
    ]  # the first round warms up
    print(json.dumps({"hardware": hardware, "workload": workload, "variants": variants}))


main()
