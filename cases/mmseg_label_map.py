"""`intersect_and_union` applies a `label_map` one entry at a time, and takes each entry's mask from the tensor
that the earlier entries have already changed. With `{0: 1, 1: 0}`, class 0 becomes 1 and then 0 again, so the
two classes are merged instead of swapped. Nothing is raised: a perfect prediction of three equally large
classes gets IoUs of 0.5, 0 and 1.

Fix: upgrade to mmsegmentation 0.29.0, which takes the masks from a copy. The report concerns the same loop in
`LoadAnnotations`, which was mended in 0.24.0. The metric of 0.29.0 still writes the new labels into the
caller's array, so pass a copy of one that you need again. The bug is measured in mmsegmentation 0.13.0 to
0.28.0; the case cannot run on the releases before.

Upstream: in mmsegmentation 0.19.0, the write is at `mmseg/core/evaluation/metrics.py`, line 68. Clone `label`
before the loop, and compare the clone with `old_id`.

mmcv imports its compiled operators, and the formatter yapf, whose old releases need the `lib2to3` that
Python 3.13 removed. This module calls neither. Placeholders stand in for them, and raise if they are called.
"""

# /// script
# requires-python = ">=3.8,<3.10"
# dependencies = ["torch==1.10.2", "torchvision==0.11.3", "numpy<1.24", "mmsegmentation==0.19.0", "mmcv==1.4.0", "opencv-python-headless<4.12", "setuptools<80"]
#
# [tool.uv]
# override-dependencies = ["opencv-python; sys_platform == 'never'"]  # it needs a screen's libraries
# build-constraint-dependencies = ["setuptools<80"]  # mmcv's build imports pkg_resources
#
# [tool.gradcase]
# format = 1
# title = "mmsegmentation's IoU metric remaps labels in place, so a pixel can be remapped twice"
# report = "https://github.com/open-mmlab/mmsegmentation/pull/1445"
# upstream_fix = "https://github.com/open-mmlab/mmsegmentation/pull/2075"
# library = "mmsegmentation"
# kind = "defect"
# affects = "mmseg.core.evaluation.mean_iou"
# source_has = ["label_map"]
# mechanism = "aliasing"
# share_imports = false
#
# [tool.gradcase.full]
# pypi = ["mmsegmentation==0.19.0", "mmcv==1.4.0", "opencv-python-headless<4.12"]
# fix_pypi = ["mmsegmentation==0.29.0", "mmcv==1.4.0", "opencv-python-headless<4.12"]
# source = ["mmcv"]
# without = ["opencv-python", "yapf"]  # one needs a screen's libraries, and the other is never called
# silent = "values"
# write = { file = "mmseg/core/evaluation/metrics.py", line = 68, source = "label[label == old_id] = new_id" }
# expect = [{ repro = "bug" }]
#
# [tool.gradcase.minimal]
# silent = "values"
# write = { source = "labels[source == old] = new" }
# expect = [{ repro = "bug" }]
# ///

import importlib.util
import sys
import types

import torch

LABELS, LABEL_MAP, PREDICTION = [0, 0, 1, 1, 2, 2], {0: 1, 1: 0}, [1, 1, 0, 0, 2, 2]


class Placeholder(types.ModuleType):
    def __getattr__(self, name):
        if name.startswith("__"):
            raise AttributeError(name)

        def refuse(*args, **options):
            raise NotImplementedError(f"{self.__name__}.{name} is a placeholder, and was called")

        return refuse


def repro(device):
    for name in ("mmcv._ext", "yapf.yapflib.yapf_api"):
        sys.modules.setdefault(name, Placeholder(name))
    from mmseg.core.evaluation import mean_iou

    def step():
        prediction, labels = torch.tensor([PREDICTION]).numpy(), torch.tensor([LABELS]).numpy()
        scores = mean_iou([prediction], [labels], num_classes=3, ignore_index=255, label_map=LABEL_MAP)
        return torch.tensor(scores["IoU"].tolist()).to(device)

    return {"step": step}


def class_ious(prediction, labels):
    masks = [(prediction == index, labels == index) for index in range(3)]
    return torch.stack([(found & right).sum() / (found | right).sum() for found, right in masks])


def reference(device):
    prediction = torch.tensor(PREDICTION).to(device)
    labels = torch.tensor([LABEL_MAP.get(label, label) for label in LABELS]).to(device)
    return {"step": lambda: class_ious(prediction, labels)}


def evaluate(device, fixed):
    def step():
        labels = torch.tensor(LABELS).to(device)
        if fixed:
            source = labels.clone()
        else:
            source = labels
        for old, new in LABEL_MAP.items():
            labels[source == old] = new
        return class_ious(torch.tensor(PREDICTION).to(device), labels)

    return {"step": step}


def minimal_repro(device):
    return evaluate(device, fixed=False)


def minimal_fix(device):
    return evaluate(device, fixed=True)


minimal_reference = reference


if __name__ == "__main__":
    build = repro
    if not importlib.util.find_spec("mmseg"):
        print("The full level needs mmsegmentation 0.19.0 and mmcv 1.4.0. This is the minimal level.")
        build = minimal_repro
    found, right = (side("cpu")["step"]() for side in (build, reference))
    if torch.allclose(found, right):
        print(f"torch {torch.__version__}: this release does not have the bug")
    else:
        print(f"torch {torch.__version__}: reproduced: the IoUs are {found.tolist()}, not {right.tolist()}")
