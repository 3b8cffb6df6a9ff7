"""`verified` and `clean` are said only where they are true."""

import json

import pytest
from support import gradcase
from support.sampling import first

pytestmark = pytest.mark.real

TRAINING = """\
import json, logging, os, random, time, numpy, torch
net, gate = torch.nn.Linear(4, 4), torch.linspace(0, 3, 4)
optimizer = torch.optim.SGD(net.parameters(), 1e-5)
{before}
def gated(h):
    h *= gate
    return h
def step(at):
    h = net(torch.randn(8, 4)).sigmoid()
    kept = {kept}
    loss = gated(h).square().mean()
    {inside}
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
for at in range({steps}):
    step(at)
def evaluate():
    data = numpy.ones(4, "float32")
    result = gated(torch.from_numpy(data))
    {ending}
evaluate()
"""


def fix(folder, *words, before="", kept="None", inside="", steps=3, ending="pass", source=None):
    text = source or TRAINING.format(before=before, kept=kept, inside=inside, steps=steps, ending=ending)
    (folder / "train.py").write_text(text)
    finished = gradcase("fix", "--torch", "1.10", "--json", *words, "train.py", cwd=folder)
    assert finished.stdout, finished.stderr
    return finished.returncode, json.loads(finished.stdout)


def names(answer):
    return [each["name"] for each in answer["choices"]]


@pytest.mark.parametrize(
    "ending",
    first(
        [
            "logging.warning('at %s: score %.3f', time.time(), data.sum())",
            "json.dump({'score': float(data.sum())}, open('metrics.json', 'w'))",
            "numpy.save('predictions.npy', data)",
            "data.tofile('predictions.bin')",
        ],
        2,
    ),
)
def test_a_reader_outside_the_training_makes_two_meanings(tmp_path, ending):
    status, answer = fix(tmp_path, "--write", ending=ending)
    assert (status, answer["outcome"], answer["diff"], answer["written"]) == (1, "unverified", None, False)
    assert names(answer)[0] == "out-of-place"
    assert "+    h = h * gate" in answer["choices"][0]["diff"]


def test_a_late_loss_that_reads_the_write_is_seen_though_the_weights_barely_move(tmp_path):
    _, answer = fix(tmp_path, kept="[h]", inside="loss = loss + kept[0].sum() * (at > 30)", steps=40)
    assert (answer["outcome"], names(answer)) == ("unverified", ["out-of-place", "as-written"])


@pytest.mark.parametrize("kept", first(["[h]", "h"], 1))
def test_a_read_after_the_compared_steps_is_not_ruled_out(tmp_path, kept):
    _, answer = fix(tmp_path, "--steps", "3", kept=kept, inside="if at > 30: print(kept)", steps=40)
    assert answer["outcome"] == "unverified"
    assert "may read it after the compared steps" in answer["reason"]


@pytest.mark.weekly
def test_a_name_that_is_never_read_again_does_not_count(tmp_path):
    assert fix(tmp_path, "--steps", "3", steps=40)[1]["outcome"] == "verified"


@pytest.mark.weekly
def test_fresh_seeds_and_times_and_a_later_failure_do_not_refuse_a_patch(tmp_path):
    draws = "numpy.random.PCG64().random_raw() % 9 + random.Random().random() + os.urandom(1)[0]"
    draws += " + random.SystemRandom().random()"
    ending = "print(time.time()); raise OSError('\\x1b[1mNo luck:\\x1b[0m\\nthe disk is odd. Try again')"
    _, answer = fix(tmp_path, before=f"gate += {draws}", ending=ending)
    assert (answer["outcome"], answer["choices"]) == ("verified", [])
    assert "with or without the patch: OSError: No luck: the disk is odd." in answer["reason"]


@pytest.mark.weekly
def test_rounding_that_differs_from_run_to_run_does_not_refuse_a_patch(tmp_path):
    source = """\
import time, torch
from torch import nn
net = nn.Sequential(nn.Linear(8, 8), nn.BatchNorm1d(8), nn.Linear(8, 8), nn.Tanh())
noise = torch.Generator().manual_seed(time.time_ns())
for weight in net.parameters():
    weight.register_hook(lambda g: g * (1 + 1e-7 * torch.randn(g.shape, generator=noise)))
optimizer = torch.optim.Adam(net.parameters(), 0.05)
for _ in range(40):
    y = net(torch.randn(16, 8))
    y += 1
    optimizer.zero_grad()
    y.square().mean().backward()
    optimizer.step()
"""
    _, answer = fix(tmp_path, source=source)
    assert answer["outcome"] == "verified", answer["reason"]


@pytest.mark.weekly
def test_a_flag_is_patched_in_the_file_that_set_it(tmp_path):
    (tmp_path / "layers.json").write_text('[{"inplace": true, "p": 0.2}]\n')
    source = """\
import json, torch
drop = torch.nn.Dropout(**json.load(open("layers.json"))[0])
drop(torch.randn(8, requires_grad=True).tanh()).sum().backward()
"""
    assert fix(tmp_path, "--write", source=source)[0] == 0
    assert (tmp_path / "layers.json").read_text() == '[{"inplace": false, "p": 0.2}]\n'


@pytest.mark.weekly
def test_a_saved_slice_keeps_its_strides_in_the_reference_run(tmp_path):
    source = """\
import torch
class Kernel(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        context.save_for_backward(x)
        return x * 2
    @staticmethod
    def backward(context, gradient):
        return gradient * context.saved_tensors[0].stride(0)
y = Kernel.apply(torch.randn(3, 50, requires_grad=True)[:, :2]).exp()
y += 1
y.sum().backward()
"""
    assert fix(tmp_path, source=source)[1]["outcome"] == "verified"


def test_a_file_from_one_run_is_not_there_in_the_next(tmp_path):
    (tmp_path / "runs").mkdir()
    (tmp_path / "runs/old").write_text("old")
    before = "print(sorted(os.listdir('runs'))); os.makedirs('runs/new/logs'); open('runs/new/logs/a', 'x')"
    assert fix(tmp_path, before=before)[1]["outcome"] == "verified"
    assert [path.name for path in (tmp_path / "runs").iterdir()] == ["old"]


def test_a_misspelt_choice_is_refused_before_any_run(tmp_path):
    (tmp_path / "train.py").write_text("raise SystemExit")
    finished = gradcase("fix", "--choose", "Out_of_plaec", "train.py", cwd=tmp_path)
    assert finished.returncode == 2
    assert "Did you mean out-of-place?" in finished.stderr


def test_an_error_after_many_seconds_is_waited_for(tmp_path):
    source = """\
import time, torch
x = torch.randn(3, requires_grad=True)
for step in range(8):
    x.exp().sum().backward()
time.sleep(7)
x.exp().sum().backward()
raise ValueError("late")
"""
    status, answer = fix(tmp_path, source=source)
    assert (status, answer["outcome"]) == (4, "none")
    assert answer["reason"].endswith("ValueError: late.")
