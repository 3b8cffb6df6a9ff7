# /// script
# dependencies = ["torch", "torchvision"]
#
# [tool.gradcase]
# format = 1
# title = "Faster R-CNN pads images that require grad by writing to the rows of a batch"
# report = "https://github.com/pytorch/vision/issues/5217"
# library = "torchvision"
# mechanism = "multi-output-view"
#
# [tool.gradcase.full]
# needs = ["torchvision"]
# error = { type = "RuntimeError", match = "A view was created in no_grad mode|is a view and (is being|its base or another view of its base has been) modified inplace", phase = "forward" }
# expect = [{ torch = "<1.10", repro = "bug" }]
#
# [tool.gradcase.minimal]
# error = { type = "RuntimeError", match = "A view was created in no_grad mode|is a view and (is being|its base or another view of its base has been) modified inplace", phase = "forward" }
# expect = [{ repro = "bug" }]
# ///
"""Iterating over a tensor yields views that one call made together, and autograd cannot follow a write
to such a view. Up to 0.10, torchvision batched images by iterating over a padded tensor and copying
each image into its row, which fails once the images require grad, as they do for adversarial examples.
torchvision changed, and torch did not: the minimal level fails on every release.

Fix: index the batch instead of iterating over it, as torchvision does from 0.11, or pad out of place.

The report's later surprise, that `images[0].grad` is None, is no bug: `images[0]` is not a leaf, and
the gradient is in `images.grad`.
"""

import warnings

import torch
from torch.nn import functional


def pad_by_iterating(images, height, width):
    batch = images[0].new_zeros(len(images), 3, height, width)
    for image, row in zip(images, batch):
        row[:, : image.shape[1], : image.shape[2]].copy_(image)
    return batch


def pad_by_indexing(images, height, width):
    batch = images[0].new_zeros(len(images), 3, height, width)
    for index, image in enumerate(images):
        batch[index, :, : image.shape[1], : image.shape[2]].copy_(image)
    return batch


def pad_out_of_place(images, height, width):
    return torch.stack([functional.pad(i, (0, width - i.shape[2], 0, height - i.shape[1])) for i in images])


def detector(device, pad=None):
    from torchvision.models.detection import fasterrcnn_resnet50_fpn

    small = {"min_size": 48, "max_size": 64, "rpn_post_nms_top_n_train": 8, "box_batch_size_per_image": 8}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the one spelling that all releases take is deprecated in new ones
        model = fasterrcnn_resnet50_fpn(pretrained_backbone=False, num_classes=2, **small)
    model.to(device).train().requires_grad_(False)
    if pad:
        model.transform.batch_images = lambda images, **_: pad(images, 64, 64)
    images = torch.rand(2, 3, 48, 56).to(device).requires_grad_()
    target = {"boxes": torch.tensor([[4.0, 4, 40, 36]]).to(device), "labels": torch.tensor([1]).to(device)}

    def step():
        loss = model(images, [target, target])["loss_classifier"]
        loss.backward()
        return loss

    return {
        "leaves": [images],
        "step": step,
        "check": lambda: not images[0].is_leaf and images.grad.abs().sum() > 0,
    }


def repro(device):
    return detector(device)


def fix(device):
    return detector(device, pad_by_indexing)


def reference(device):
    # The proposals are detached on purpose, so finite differences of this loss would disagree.
    return detector(device, pad_out_of_place)


def padding(device, pad):
    images = [torch.rand(3, 4, width).to(device).requires_grad_() for width in (5, 6)]

    def step():
        loss = pad(images, 8, 8).square().sum()
        loss.backward()
        return loss

    return {"leaves": images, "step": step}


def minimal_repro(device):
    return padding(device, pad_by_iterating)


def minimal_fix(device):
    return padding(device, pad_by_indexing)


if __name__ == "__main__":
    for variant in (repro, fix, minimal_repro, minimal_fix):
        torch.manual_seed(0)
        try:
            print(variant.__name__, "gives", variant("cpu")["step"]())
        except RuntimeError as error:
            print(variant.__name__, "fails:", error)
