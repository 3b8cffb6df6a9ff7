# /// script
# dependencies = ["torch"]  # detectron2 is not on PyPI; without it, this file runs its minimal level
#
# [tool.gradcase]
# format = 1
# title = "SOLOv2's mask head sums its levels onto a ReLU's output"
# report = "https://github.com/aim-uofa/AdelaiDet/issues/552"
# upstream_fix = "https://github.com/aim-uofa/AdelaiDet/pull/568"
# library = "AdelaiDet"
# mechanism = "saved-output"
# code = "reduction"
#
# [tool.gradcase.full]
# conda = ["detectron2==0.6"]
# pypi = ["pillow<10; python_version < '3.11'"]  # for the builds that use Image.LINEAR
# error = { type = "RuntimeError", match = "output 0 of Relu.* is at version 3; expected version 0", phase = "backward" }
# expect = [{ torch = ">=1.10", repro = "bug" }]
#
# [tool.gradcase.minimal]
# error = { type = "RuntimeError", match = "output 0 of Relu.* is at version 3; expected version 0", phase = "backward" }
# expect = [{ torch = ">=1.10", repro = "bug" }]
# ///
"""From torch 1.10, ReLU's backward keeps its result instead of its input. The mask head sends four FPN
levels through towers that end in a ReLU, and adds three of them with `+=` onto the first one's result.

Fix: add out of place. Setting `inplace=False` on the ReLUs does not help: they already are.

AdelaiDet is on no package registry, so the head is our own reduction. The full level runs it on
detectron2's real ResNet-FPN backbone, under its `SimpleTrainer`.
"""

import importlib.util

import torch
from torch import nn

WIDTH = 8


def add_in_place(total, others):
    for other in others:
        total += other
    return total


def add_out_of_place(total, others):
    for other in others:
        total = total + other
    return total


def tower(level):
    layers = []
    for depth in range(max(level, 1)):
        coordinates = 2 if (level, depth) == (3, 0) else 0
        layers += [nn.Conv2d(WIDTH + coordinates, WIDTH, 3, padding=1), nn.GroupNorm(2, WIDTH), nn.ReLU()]
        layers += [nn.Upsample(scale_factor=2, mode="bilinear", align_corners=False)] if level else []
    return nn.Sequential(*layers)


class MaskHead(nn.Module):
    def __init__(self, add):
        super().__init__()
        self.towers = nn.ModuleList(tower(level) for level in range(4))
        self.predict = nn.Conv2d(WIDTH, 2, 1)
        self.add = add

    def forward(self, features):
        *finer, last = features
        ramp = torch.linspace(-1, 1, last.shape[-1], device=last.device).expand_as(last[:, :1])
        last = torch.cat([last, ramp, ramp.transpose(2, 3)], dim=1)
        first, *others = (tower(level) for tower, level in zip(self.towers, [*finer, last]))
        return self.predict(self.add(first, others)).square().mean()


def under_detectron2(device, add):
    from detectron2.config import get_cfg
    from detectron2.engine import SimpleTrainer
    from detectron2.modeling import build_backbone

    class Segmenter(nn.Module):
        def __init__(self, config):
            super().__init__()
            self.backbone, self.head = build_backbone(config), MaskHead(add)

        def forward(self, images):
            features = self.backbone(images)
            self.loss = self.head([features[name] for name in ("p2", "p3", "p4", "p5")])
            return {"loss_mask": self.loss}

    config = get_cfg()
    config.MODEL.BACKBONE.update(NAME="build_resnet_fpn_backbone", FREEZE_AT=0)
    config.MODEL.RESNETS.update(OUT_FEATURES=["res2", "res3", "res4", "res5"], NORM="BN")
    config.MODEL.RESNETS.update(STEM_OUT_CHANNELS=8, RES2_OUT_CHANNELS=16, WIDTH_PER_GROUP=4)
    config.MODEL.FPN.update(IN_FEATURES=config.MODEL.RESNETS.OUT_FEATURES, OUT_CHANNELS=WIDTH)
    model = Segmenter(config).to(device)
    images = torch.randn(2, 3, 64, 64).to(device)
    trainer = SimpleTrainer(model, [images], torch.optim.SGD(model.parameters(), lr=0))

    def step():
        trainer.train(0, 1)
        return model.loss

    return {"leaves": [model.backbone.fpn_lateral5.weight], "step": step}


def repro(device):
    return under_detectron2(device, add_in_place)


def fix(device):
    return under_detectron2(device, add_out_of_place)


def head_alone(device, add):
    head = MaskHead(add).to(device)
    features = [torch.randn(1, WIDTH, size, size).to(device).requires_grad_() for size in (16, 8, 4, 2)]

    def step():
        loss = head(features)
        loss.backward()
        return loss

    return {"leaves": features, "step": step}


def minimal_repro(device):
    return head_alone(device, add_in_place)


def minimal_fix(device):
    return head_alone(device, add_out_of_place)


if __name__ == "__main__":
    for variant in (repro, fix) if importlib.util.find_spec("detectron2") else (minimal_repro, minimal_fix):
        torch.manual_seed(0)
        try:
            print(variant.__name__, "gives", variant("cpu")["step"]())
        except RuntimeError as error:
            print(variant.__name__, "fails:", error)
