"""Errors as people paste them, and the ways in which pasting mangles them."""

import re
import textwrap

from hypothesis import strategies

from support.sample_corpus import VIEW_ERROR, traceback_of, version_error

SITE = "/home/me/venv/lib/python3.10/site-packages"
BACKWARD = [
    ("train.py", "<module>", "loss.backward()"),
    (f"{SITE}/torch/_tensor.py", "backward", "torch.autograd.backward("),
]
ANOMALY = f"""\
[W python_anomaly_mode.cpp:104] Warning: Error detected in ReluBackward0. Traceback of forward call:
  File "/srv/experiments/heads.py", line 90, in forward
    laterals = self.pyramid_head(inputs)
 (function _print_stack)
{traceback_of(BACKWARD, version_error(shape="6, 2, 16"))}"""
IPYTHON = f"""\
RuntimeError                              Traceback (most recent call last)
Cell In[3], line 2
----> 2 losses = model(images, targets)

File ~/venv/torchvision/detection/transform.py:224, in Transform.batch_images(self, images)
--> 224     padded_row.copy_(one_image)

{VIEW_ERROR}"""

# Each paste, and the case that must come first. None names a case's own file.
PASTES = {
    "library": (
        traceback_of([(f"{SITE}/segkit/apis/train.py", "fit", "runner.run()"), *BACKWARD], version_error()),
        "pyramid_iadd",
    ),
    "version count": (traceback_of(BACKWARD, version_error(version=3, shape="8, 128, 9, 9")), "mask_sum"),
    "dimensions": (version_error(shape="256, 8, 256"), "encoder_dropout"),
    "title word in anomaly mode": (ANOMALY, "pyramid_iadd"),
    "ipython": (IPYTHON, "padding_rows"),
    "declared message": ("RuntimeError: sealed buffer 907 was scribbled on", "hostile_text"),
}
UNRELATED = [
    traceback_of(BACKWARD, "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB"),
    traceback_of([("cases/pyramid_iadd.py", "step", "import segkit")], "ImportError: no module named segkit"),
    "RuntimeError: grad can be implicitly created only for scalar outputs",
    "RuntimeError: mat1 and mat2 shapes cannot be multiplied (4x8 and 16x2)",
    "my PyramidHead has an inplace ReLU and a view",
]


def _prefixed(prefix):
    return lambda text: textwrap.indent(text, prefix)


def _cut_at(width):
    return lambda text: re.sub(rf"(.{{{width}}})", "\\1\n", text)


# In the order in which they happen: torch prints, a terminal colours and wraps, a logger prefixes.
_STAGES = [
    [lambda text: text.replace("torch.Float", "torch.cuda.Half"), lambda text: text.replace("Backward0", "")],
    [lambda text: text.replace("/", "\\").replace('"\\', '"C:\\')],
    [
        lambda text: re.sub(r"\d+|RuntimeError|File", "\x1b[1;31m\\g<0>\x1b[0m", text),
        lambda text: re.sub(r"\d+|RuntimeError", "[0;32m\\g<0>[39m", text),
    ],
    [lambda text: "\n".join(textwrap.fill(line, 50) for line in text.split("\n"))],
    [*map(_prefixed, ["[rank0]: ", "2031-04-05 06:07:08,091 ERROR ", "> ", "E   ", "│ ", "[default3]:"])],
    [lambda text: text.replace("\n", "\r\n"), lambda text: " ".join(text.split())],
    [lambda text: f"Époque 3 — 损失 0.25\n{text}\nProcess finished with exit code 1"],
]


@strategies.composite
def mangled(draw, text):
    stages = list(_STAGES)
    if draw(
        strategies.booleans()
    ):  # a terminal's hard wrap, which cuts words, in place of colours and prefixes
        stages[2:5] = [[_cut_at(draw(strategies.integers(20, 120)))]]
    for stage in stages:
        text = draw(strategies.sampled_from([str, *stage]))(text)
    return text
