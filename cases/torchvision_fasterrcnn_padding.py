"""Iterating over a tensor yields views that one call made together, and autograd cannot follow a write to
such a view. Up to 0.10, torchvision's detectors batch their images by iterating over a padded tensor and
copying each image into its row. That fails once the images require grad, as they do for adversarial
examples. The forward pass raises:

    RuntimeError: A view was created in no_grad mode and is being modified inplace with grad mode enabled. This view is the output of a function that returns multiple views. Such functions do not allow the output views to be modified inplace. You should replace the inplace operation by an out-of-place one.

Fix: upgrade to torchvision 0.11, or give the model's transform the `batch_by_indexing` below, which takes
images of any size. torchvision changed, and torch did not: the minimal level fails on every release. The bug
is measured in torchvision 0.8.2 to 0.10.1.

Upstream: in torchvision 0.10, lines 223 and 224 of torchvision/models/detection/transform.py, in
`GeneralizedRCNNTransform.batch_images`, iterate over the batch and write to each row. Index the batch there
instead, as torchvision 0.11 does.

The report's later surprise, that `images[0].grad` is None, is no bug: `images[0]` is not a leaf, and the
gradient is in `images.grad`.

The report uses `fasterrcnn_resnet50_fpn`. The full level builds the same `FasterRCNN` class on a small
backbone.
"""

# /// script
# requires-python = ">=3.8,<3.10"
# dependencies = ["torch==1.9.1", "torchvision==0.10.1", "numpy<2"]
#
# [tool.gradcase]
# format = 1
# title = "torchvision's Faster R-CNN pads images that require grad by writing to the rows of a batch"
# report = "https://github.com/pytorch/vision/issues/5217"
# library = "torchvision"
# kind = "defect"
# affects = "torchvision.models.detection.FasterRCNN"
# mechanism = "multi-output-view"
#
# [tool.gradcase.full]
# needs = ["torchvision"]
# error = { type = "RuntimeError", match = "A view was created in no_grad mode|is a view and (is being|its base or another view of its base has been) modified inplace", phase = "forward" }
# write = { file = "torchvision/models/detection/transform.py", line = 224, source = "pad_img[: img.shape[0], : img.shape[1], : img.shape[2]].copy_(img)" }
# expect = [{ torch = "<1.10", repro = "bug" }]
#
# [tool.gradcase.minimal]
# error = { type = "RuntimeError", match = "A view was created in no_grad mode|is a view and (is being|its base or another view of its base has been) modified inplace", phase = "forward" }
# write = { source = "row[:, : image.shape[1], : image.shape[2]].copy_(image)" }
# expect = [{ repro = "bug" }]
# ///

import math

import torch
from torch import nn


def batch_by_indexing(images, size_divisible=32):
    channels, *largest = (max(sizes) for sizes in zip(*(image.shape for image in images)))
    height, width = (math.ceil(size / size_divisible) * size_divisible for size in largest)
    batch = images[0].new_zeros(len(images), channels, height, width)
    for index, image in enumerate(images):
        batch[index, :, : image.shape[1], : image.shape[2]].copy_(image)
    return batch


def small_faster_rcnn():
    from torchvision.models.detection import faster_rcnn, rpn
    from torchvision.ops import MultiScaleRoIAlign

    backbone = nn.Sequential(nn.Conv2d(3, 4, 8, stride=8), nn.ReLU())
    backbone.out_channels = 4
    return faster_rcnn.FasterRCNN(
        backbone,
        min_size=48,
        max_size=128,
        rpn_anchor_generator=rpn.AnchorGenerator(sizes=((16, 32),), aspect_ratios=((1.0,),)),
        rpn_post_nms_top_n_train=8,
        box_roi_pool=MultiScaleRoIAlign(["0"], output_size=2, sampling_ratio=2),
        box_head=faster_rcnn.TwoMLPHead(16, 16),
        box_predictor=faster_rcnn.FastRCNNPredictor(16, num_classes=2),
    )


def build(device, fixed):
    model = small_faster_rcnn().to(device).train()
    if fixed:
        model.transform.batch_images = batch_by_indexing
    images = torch.rand(2, 3, 70, 100).to(device).requires_grad_()
    target = {"boxes": torch.tensor([[4.0, 4, 40, 36]]).to(device), "labels": torch.tensor([1]).to(device)}

    def step():
        wide, tall = images[0, :, :48], images[1, :, :, :48]
        loss = model([wide, tall], [target, target])["loss_classifier"]
        loss.backward()
        return loss

    def check():
        assert not images[0].is_leaf
        assert all(gradient.abs().sum() > 0 for gradient in images.grad), "an image has no gradient"

    return {"step": step, "check": check}


def repro(device):
    return build(device, fixed=False)


def fix(device):
    return build(device, fixed=True)


class Batcher(nn.Module):
    def __init__(self, fixed):
        super().__init__()
        self.fixed = fixed

    def forward(self, images):
        height, width = (max(image.shape[axis] for image in images) for axis in (1, 2))
        batch = images[0].new_zeros(len(images), 3, height, width)
        if self.fixed:
            for index, image in enumerate(images):
                batch[index, :, : image.shape[1], : image.shape[2]].copy_(image)
        else:
            for image, row in zip(images, batch):
                row[:, : image.shape[1], : image.shape[2]].copy_(image)
        return batch


def build_minimal(device, fixed):
    model = Batcher(fixed)
    images = [torch.rand(3, *size).to(device).requires_grad_() for size in ((4, 6), (7, 5))]

    def step():
        loss = model(images).square().sum()
        loss.backward()
        return loss

    return {"step": step}


def minimal_repro(device):
    return build_minimal(device, fixed=False)


def minimal_fix(device):
    return build_minimal(device, fixed=True)


if __name__ == "__main__":
    torch.manual_seed(0)
    try:
        case = repro("cpu")
    except ImportError:
        print("The full level needs torchvision (0.10 or older has the bug), so the minimal level runs.")
        case = minimal_repro("cpu")
    try:
        case["step"]()
        print(f"torch {torch.__version__}: this release does not have the bug")
    except RuntimeError as error:
        if "modified inplace" not in str(error):
            raise
        print(f"torch {torch.__version__}: reproduced: {error}")
