"""`PerceptualLoss(spatial_dims=2, network_type="resnet50")` applies ImageNet's mean and deviation by assigning
to the channels of both its arguments. Images with one channel are repeated first, which copies them, but RGB
images are the caller's own. The perceptual loss is right and nothing is raised. An L1 loss that is computed
next sees the normalised images, so it and its gradient are 4.4 times too large. If an earlier operation has
saved either image, as a final sigmoid does, backward raises the version error instead.

Fix: pass clones of both images. The bug is measured in monai 1.3.0 to 1.6.2.

Upstream: in MONAI 1.6.2, `torchvision_zscore_norm` writes on lines 473 to 475 of `monai/losses/perceptual.py`.
Clone `x` before those lines. No report of this was found.

The full level gives the loss an untrained ResNet with fewer and thinner blocks, to be quick.
"""

# /// script
# requires-python = ">=3.10,<3.13"
# dependencies = ["torch==2.8.0", "torchvision==0.23.0", "numpy", "monai==1.6.2"]
#
# [tool.gradcase]
# format = 1
# title = "MONAI's ResNet-50 perceptual loss normalises the caller's images in place, which inflates the next loss"
# library = "monai"
# kind = "defect"
# affects = "monai.losses.PerceptualLoss"
# source_has = ["TorchvisionModelPerceptualSimilarity"]
# mechanism = "aliasing"
# patch = [{ file = "monai/losses/perceptual.py", old = "    x[:, 0, :, :] = (x[:, 0, :, :] - mean[0]) / std[0]", new = "    x = x.clone()\n    x[:, 0, :, :] = (x[:, 0, :, :] - mean[0]) / std[0]" }]
#
# [tool.gradcase.full]
# pypi = ["monai==1.6.2"]
# needs = ["torch.jit.interface"]
# silent = "values"
# write = { file = "monai/losses/perceptual.py", line = 473, source = "x[:, 0, :, :] = (x[:, 0, :, :] - mean[0]) / std[0]" }
# expect = [
#   { torch = "<2.2", repro = "n/a", fix = "n/a", reason = "MONAI's annotations use |, which TorchScript cannot read yet" },
#   { torch = ">=2.16", repro = "n/a", fix = "n/a", reason = "MONAI uses torch.jit.interface, which is gone" },
#   { repro = "bug" },
# ]
#
# [tool.gradcase.minimal]
# silent = "values"
# write = { source = "images[:, channel] = (" }
# expect = [{ repro = "bug" }]
# ///

import importlib.util
from unittest import SkipTest, mock

import torch
from torch import nn
from torch.nn import functional as F

MEAN, DEVIATION = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]


def normalised(images):
    return (images - images.new_tensor(MEAN).view(3, 1, 1)) / images.new_tensor(DEVIATION).view(3, 1, 1)


def denoising(device, losses):
    model = nn.Conv2d(3, 3, 1).to(device)
    images, noise = torch.rand(1, 3, 8, 8).to(device), torch.randn(1, 3, 8, 8).to(device)

    def step():
        clean = images.clone()  # as from a data loader
        perceptual, pixel = losses(model(clean + 0.1 * noise), clean)
        (perceptual + pixel).backward()
        return {"perceptual": perceptual, "pixel": pixel}

    return {"step": step}


def monai_criterion(device):
    if [int(part) for part in torch.__version__.split(".")[:2]] < [2, 2]:
        raise SkipTest("MONAI 1.6.2 cannot be imported before torch 2.2")

    from monai.losses import PerceptualLoss
    from torchvision.models.resnet import Bottleneck, ResNet

    network = ResNet(Bottleneck, [1, 1, 1, 3], width_per_group=2, num_classes=1)
    with mock.patch("torchvision.models.resnet50", return_value=network):
        return PerceptualLoss(spatial_dims=2, network_type="resnet50", pretrained=False).to(device)


def with_monai(device, fixed):
    criterion = monai_criterion(device)

    def losses(output, clean):
        if fixed:
            perceptual = criterion(output.clone(), clean.clone())
        else:
            perceptual = criterion(output, clean)
        return perceptual, F.l1_loss(output, clean)

    return denoising(device, losses)


def repro(device):
    return with_monai(device, fixed=False)


def fix(device):
    return with_monai(device, fixed=True)


def reference(device):
    network = monai_criterion(device).perceptual_function.model

    def directions(images):
        (features,) = network(normalised(images)).values()
        return F.normalize(features, dim=1)

    def losses(output, clean):
        distances = (directions(output) - directions(clean)).square().sum(dim=1)
        return distances.mean(), (output - clean).abs().mean()

    return denoising(device, losses)


def with_torch_alone(device, fixed):
    network = nn.Conv2d(3, 4, 3).to(device).requires_grad_(False)

    def features(images):
        if fixed:
            images = normalised(images)
        else:
            for channel in range(3):
                images[:, channel] = (images[:, channel] - MEAN[channel]) / DEVIATION[channel]
        return network(images)

    def losses(output, clean):
        return F.mse_loss(features(output), features(clean)), F.l1_loss(output, clean)

    return denoising(device, losses)


def minimal_repro(device):
    return with_torch_alone(device, fixed=False)


def minimal_fix(device):
    return with_torch_alone(device, fixed=True)


def minimal_reference(device):
    network = nn.Conv2d(3, 4, 3).to(device).requires_grad_(False)

    def losses(output, clean):
        difference = output - clean  # the means and the network's bias cancel
        scaled = difference / difference.new_tensor(DEVIATION).view(3, 1, 1)
        return F.conv2d(scaled, network.weight).square().mean(), difference.abs().mean()

    return denoising(device, losses)


def pixel_loss(build):
    torch.manual_seed(0)
    return build("cpu")["step"]()["pixel"].item()


if __name__ == "__main__":
    sides = repro, reference
    if not all(importlib.util.find_spec(name) for name in ("monai", "torchvision")):
        print("The full level needs MONAI 1.6.2 and torchvision. This is the minimal level.")
        sides = minimal_repro, minimal_reference
    try:
        found, right = map(pixel_loss, sides)
    except (SkipTest, AttributeError) as error:
        print(f"torch {torch.__version__}: cannot run here: {error}")
    else:
        if abs(found - right) < 1e-5:
            print(f"torch {torch.__version__}: this release does not have the bug")
        else:
            print(f"torch {torch.__version__}: reproduced: the L1 loss is {found:.2f}, not {right:.2f}")
