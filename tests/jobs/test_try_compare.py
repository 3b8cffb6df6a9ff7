"""`gradcase try --compare` and `--apart`, on real releases."""

import json
from pathlib import Path

import pytest
from support import gradcase
from support.sampling import first

pytestmark = pytest.mark.real

TRAINING = """\
import time, torch
from torch import nn
is_new = not torch.__version__.startswith("1.9")
x, scratch = torch.randn(16, 4), torch.empty(300)
body, head = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.ReLU()), nn.Linear(8, 1)
{before}
optimizer = torch.optim.Adam([*body.parameters(), *head.parameters()], 1e-2)
for step in range(1, 13):
    optimizer.zero_grad()
    loss = head(body(x)).square().mean()
    {inside}
    loss.backward()
    optimizer.step()
    print(torch.__version__, time.time(), loss.item())
"""


def compare(folder, source, *flags, releases="1.9,1.10"):
    (folder / "train.py").write_text(source)
    finished = gradcase("try", "--compare", "--torch", releases, "--json", *flags, "train.py", cwd=folder)
    answer = json.loads(finished.stdout)
    assert answer["runs"][0]["numbers"] == "same"
    return answer["runs"][-1], finished


def training(before="", inside=""):
    return TRAINING.format(before=before, inside=inside)


def named(run):
    return tuple(run["difference"][field] for field in ("step", "what", "name"))


def test_ordinary_training_is_the_same_and_leaves_the_users_files_alone(tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/scale.txt").write_text("2")
    (tmp_path / "ckpt.pt").write_text("mine")
    saving = "torch.save(head.state_dict(), 'ckpt.pt'); open('data/log.txt', 'w').write(torch.__version__)"
    source = training("x *= int(open('data/scale.txt').read())") + saving
    run, finished = compare(tmp_path, source, releases="1.10,2.13")
    assert (run["numbers"], run["difference"], finished.returncode) == ("same", None, 0)
    assert (tmp_path / "ckpt.pt").read_text() == "mine"
    assert not (tmp_path / "data/log.txt").exists()
    kept = Path(run["files"])
    assert {str(path.relative_to(kept)) for path in kept.rglob("*.*")} == {"ckpt.pt", "data/log.txt"}
    assert (kept / "data/log.txt").read_text().startswith("2.13")
    assert str(kept) in finished.stderr


@pytest.mark.weekly
def test_a_gradient_that_is_none_and_was_zero(tmp_path):
    source = training(inside="loss = loss if step % 2 else body(x).square().mean()")
    run, finished = compare(tmp_path, source, "--steps", "3", releases="1.10,2.13")
    assert named(run) == (2, "gradient", "head.weight")
    assert "On 2.13: step 2, gradient of `head.weight` is `None`, and was 0." in finished.stderr
    assert finished.returncode == 1


@pytest.mark.weekly
def test_labels_inside_a_function_change_and_torch_had_warned(tmp_path):
    source = (
        "import torch\ndef main():\n    labels = torch.arange(-3, 3) // 2\n    print(labels.sum())\nmain()"
    )
    run, finished = compare(tmp_path, source, releases="1.10,2.13")
    assert run["difference"]["name"] == "labels"
    assert "On 1.10, at train.py:3: __floordiv__ is deprecated" in finished.stderr


@pytest.mark.weekly
@pytest.mark.parametrize(
    ("inside", "step", "how"),
    [
        ("loss = loss * (1.01 if is_new and step == 9 else 1)", 9, "and was"),
        ("loss = loss * (float('nan') if is_new and step == 11 else 1)", 11, "is NaN"),
    ],
)
def test_a_late_change_is_not_taken_for_grown_rounding(tmp_path, inside, step, how):
    run, _ = compare(tmp_path, training(inside=inside))
    assert named(run)[:2] == (step, "loss")
    assert how in run["difference"]["how"]


@pytest.mark.weekly
def test_from_other_initial_weights_it_goes_on_from_equal_ones(tmp_path):
    source = training("head.weight.data *= 1 + is_new", "loss = loss * (2 if is_new and step == 3 else 1)")
    run, _ = compare(tmp_path, source)
    assert run["start"]["name"] == "head.weight"
    assert named(run)[:2] == (3, "loss")
    assert "differ from the start" in run["reason"]


def test_a_script_that_does_not_repeat_is_unknown(tmp_path):
    run, finished = compare(tmp_path, training("x += time.time_ns() % 999_983 / 1e6 * x"))
    assert (run["numbers"], finished.returncode) == ("unknown", 4)
    assert "does not repeat" in run["reason"]


@pytest.mark.parametrize(
    "ending",
    first(
        [
            "print('score', numpy.float32(1 + is_new) / 3, 'at', time.time())",
            "(lambda: numpy.save('out.npy', numpy.arange(70) * (1 + is_new)))()",
            "open('scores.csv', 'w').write(f'epoch,score\\n1,{0.25 + is_new}')",
            "small = 1e-8 * (1 + 2 * is_new) * head.weight.detach().exp()",
        ],
        1,
    ),
)
def test_all_that_a_script_gives_out_is_compared(tmp_path, ending):
    run, _ = compare(tmp_path, training("import numpy") + ending)
    assert run["numbers"] == "differ"


@pytest.mark.weekly
def test_what_is_left_of_numbers_that_cancel_is_no_difference(tmp_path):
    ending = "w, by = body[0].weight.data, 3 + 4 * is_new\nprint((w * by / by - w).abs().mean().item())"
    assert compare(tmp_path, training() + ending)[0]["numbers"] != "differ"


def test_a_script_without_numbers_is_unknown(tmp_path):
    assert compare(tmp_path, "print(1)")[0]["numbers"] == "unknown"


@pytest.mark.weekly
def test_bisecting_finds_the_release_and_the_case(tmp_path):
    source = """\
import torch
a = torch.arange(16.0).reshape(4, 4)
first, second = (torch.optim.SGD([torch.zeros(2, requires_grad=True)], 1, momentum=0.9) for _ in "ab")
def train(optimizer):
    (weight,) = optimizer.param_groups[0]["params"]
    (weight - 1).square().sum().backward()
    optimizer.step()
train(first)
second.load_state_dict(first.state_dict())
train(second)
train(first)
"""
    _, finished = compare(tmp_path, source, "--bisect", releases="1.10,2.13")
    answer = json.loads(finished.stdout)
    assert answer["boundary"] == {"good": "1.10.2", "bad": "2.13.0", "skipped": []}
    assert answer["cases"] == ["torch_optimizer_state_alias"]


def test_apart_also_spares_a_file_that_is_named_by_its_whole_path(tmp_path):
    (tmp_path / "project").mkdir()
    (outside := tmp_path / "notes.txt").write_text("mine")
    (tmp_path / "project/a.py").write_text(f"open({str(outside)!r}, 'a').write(' and more')")
    finished = gradcase("try", "--apart", "--torch", "1.10", "--json", "a.py", cwd=tmp_path / "project")
    (run,) = json.loads(finished.stdout)["runs"]
    assert outside.read_text() == "mine"
    assert [path.read_text() for path in Path(run["files"]).rglob("*.txt")] == ["mine and more"]
