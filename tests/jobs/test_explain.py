"""`gradcase explain`, `gradcase.explain()` and the pytest plugin, as a user meets them."""

import json
import signal
import subprocess
import sys

import pytest
from support import GRADCASE, gradcase
from support.explaining import BUG, explain, script, with_gradcase_installed, written_lines
from support.sampling import first

from gradcase.environments.pinned import pinned_python

pytestmark = pytest.mark.real


def test_the_answer_comes_last_and_names_three_lines(tmp_path):
    script(tmp_path, "print('hello')\n" + BUG)
    finished = explain(tmp_path, "train.py")
    assert finished.returncode == 1
    assert "is at version 1; expected version 0" in finished.stderr
    lines = [" ".join(line.split()) for line in finished.stdout.splitlines() if line]
    assert lines[:6] == [
        "hello",
        "gradcase: a tensor, saved by ExpBackward0, was changed in place.",
        "saved train.py:4 y = x.exp()",
        "written train.py:5 y += 1",
        "needed train.py:6 y.sum().backward()",
        "fix Write it out of place: y = y + 1",
    ]
    assert "another name" in lines[6] and "gradcase fix" in lines[7]
    assert lines[8:] == ["step 1", "mechanism saved-output", "gradcase: 1 finding. Engine: full."]


def test_the_script_runs_as_under_python(tmp_path):
    source = "import os, sys\nprint(sys.argv[1:], input(), os.getcwd(), __name__, 'torch' in sys.modules)\n"
    path = tmp_path / "my runs" / "träin [1].py"
    path.parent.mkdir()
    path.write_bytes((source + "os.chdir('/')\n" + BUG).replace("\n", "\r\n").encode("utf-8-sig"))
    python = pinned_python("1.10").executable
    words = ["explain", "--json", "--python", python, path.relative_to(tmp_path), "--json", "--", "-m", "a b"]
    finished = gradcase(*words, cwd=tmp_path, input="typed\n")
    assert f"['--json', '--', '-m', 'a b'] typed {tmp_path} __main__ False" in finished.stderr
    (finding,) = json.loads(finished.stdout)["findings"]
    assert finding["write"] == {"file": str(path), "line": 7, "source": "y += 1"}


def test_a_write_in_a_library_names_both_lines_and_the_module(tmp_path):
    library = tmp_path / "installed"
    (library / "blocks-1.0.dist-info").mkdir(parents=True)
    script(library, "owner = 'theirs'", "sitecustomize.py")
    block = """\
        import torch
        class Residual(torch.nn.Linear):
            def forward(self, x):
                x += super().forward(x)
                return x
        """
    script(library, block, "blocks.py")
    program = """\
        import blocks, torch, sitecustomize; assert sitecustomize.owner == 'theirs'
        model = torch.nn.Sequential(torch.nn.Identity(), torch.nn.Sequential(blocks.Residual(2, 2)))
        model(torch.ones(1, 2)).sum().backward()
        """
    script(tmp_path, program, "pkg/train.py")
    env = {"PATH": pinned_python("1.10").executable.parent, "PYTHONPATH": library}
    finished = gradcase("explain", "--json", "-m", "pkg.train", cwd=tmp_path, env=env)
    (finding,) = json.loads(finished.stdout)["findings"]
    assert (finding["write"]["file"], finding["write"]["line"]) == (str(library / "blocks.py"), 4)
    assert (finding["caller"]["file"], finding["caller"]["line"]) == (str(tmp_path / "pkg/train.py"), 3)
    assert finding["module"] == "1.0 (Residual)"


ENDLESS = """\
    import torch
    model = torch.nn.Sequential(torch.nn.Linear(2, 2))
    while True:
        loss = model(torch.ones(1, 2, requires_grad=True)).sum()
        model[0].weight.data.mul_(0.5)
        loss.backward()
        print("step", flush=True)
    """


def test_steps_stops_an_endless_loop_with_a_silent_change(tmp_path):
    script(tmp_path, ENDLESS)
    finished = explain(tmp_path, "--steps", "3", "--json", "train.py")
    document = json.loads(finished.stdout)
    assert (finished.returncode, document["backward_passes"], written_lines(finished)) == (1, 3, [5])
    assert (document["findings"][0]["silent"], document["findings"][0]["parameter"]) == (True, "0.weight")


def test_no_findings_says_what_was_checked_and_what_was_not(tmp_path):
    script(tmp_path, ENDLESS)
    finished = explain(tmp_path, "--steps", "3", "--no-content-checks", "train.py")
    assert finished.returncode == 0
    assert "No findings in 3 backward passes. Not seen: silent changes" in finished.stdout


def test_an_interrupt_keeps_what_was_found(tmp_path):
    script(tmp_path, ENDLESS)
    command = [*GRADCASE, "explain", "--torch", "1.10", "train.py"]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout.readline() == "step\n"
        process.send_signal(signal.SIGTERM)
        assert "train.py:5" in process.stdout.read()
    assert process.returncode == 130


def test_a_write_that_was_missed_is_given_as_a_range(tmp_path):
    program = """\
        import ctypes, torch
        scale = torch.ones(3000, 3000)
        y = torch.ones(1, requires_grad=True) * scale
        ctypes.memset(scale.data_ptr(), 0, 4)
        y.sum().backward()
        """
    script(tmp_path, program)
    finished = explain(tmp_path, "--json", "train.py")
    (finding,) = json.loads(finished.stdout)["findings"]
    assert (finding["write"], [place["line"] for place in finding["between"]]) == (None, [3, 5])
    assert "somewhere between these two lines" in finished.stderr


def test_another_failure_is_status_4(tmp_path):
    script(tmp_path, "import torch\ntorch.ones(2).add_(torch.ones(3))\n")
    finished = explain(tmp_path, "train.py")
    assert finished.returncode == 4
    assert "must match the size" in finished.stderr
    assert "exited with status 1, for a reason other than an in-place write" in finished.stdout


def test_below_1_10_it_says_what_it_cannot_see(tmp_path):
    script(tmp_path, BUG)
    finished = explain(tmp_path, "--json", "train.py", release="1.9")
    document = json.loads(finished.stdout)
    (finding,) = document["findings"]
    assert (finished.returncode, finding["saved"], finding["needed"]["line"]) == (1, None, 5)
    assert finding["write"]["line"] == 4
    assert "from 1.10 on" in document["unseen"][0]


@pytest.mark.weekly
def test_every_rank_of_torchrun_is_traced_and_the_bug_is_reported_once(tmp_path):
    program = """\
        import torch
        torch.distributed.init_process_group("gloo")
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.BatchNorm1d(2))
        first = model(torch.randn(4, 2))
        second = model(torch.randn(4, 2))
        (first + second).sum().backward()
        """
    script(tmp_path, program)
    torchrun = ["-m", "torch.distributed.run", "--nproc_per_node=2", "--monitor_interval=0.2"]
    rendezvous = ["--rdzv_backend=c10d", "--rdzv_endpoint=localhost:0"]
    finished = explain(tmp_path, "--json", *torchrun, *rendezvous, "train.py")
    (finding,) = json.loads(finished.stdout)["findings"]
    assert (finding["write"]["line"], finding["mechanism"], finding["parameter"]) == (
        5,
        "ddp-buffer",
        "module.running_mean",
    )


def test_beside_another_trace_function(tmp_path):
    program = """\
        import sys
        sys.settrace(lambda *event: None)
        import torch
        y = torch.ones(3, requires_grad=True).exp()
        torch.nn.functional.relu(y, inplace=True)
        assert sys.gettrace().__name__ == "<lambda>"
        y.sum().backward()
        """
    script(tmp_path, program)
    assert written_lines(explain(tmp_path, "--json", "train.py")) == [5]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "No script was given"),
        (["absent.py"], "There is no script absent.py"),
        (["torchrun", "train.py"], "gradcase explain -- torchrun train.py"),
        (["--python", "absent", "train.py"], "No interpreter absent"),
        (["--python", sys.executable, "train.py"], "has no torch"),
        (["--python", sys.executable, "--with", "einops", "train.py"], "Drop one of them"),
        (["--torch", "1.9,1.10", "train.py"], "names several releases"),
        (["--steps", "0", "train.py"], "is not a whole number"),
    ],
)
def test_bad_usage(tmp_path, words, message):
    script(tmp_path, BUG)
    finished = gradcase("explain", *words, cwd=tmp_path)
    assert finished.returncode == 2
    assert message in finished.stderr


@pytest.mark.parametrize("declared", first([True, False], 1))
def test_a_library_comes_from_with_or_from_the_scripts_own_block(tmp_path, declared):
    block = '# /// script\n# dependencies = ["einops==0.4.1"]\n# ///\n' if declared else "\n\n\n"
    script(tmp_path, f"{block}import einops\n{BUG}")
    flags = [] if declared else ["--with", "einops==0.4.1"]
    assert written_lines(explain(tmp_path, *flags, "--json", "train.py")) == [8]


def test_only_device_cpu_hides_the_gpus_and_cuda_needs_one(tmp_path):
    script(tmp_path, "import os; print([os.environ['CUDA_VISIBLE_DEVICES']])")
    env = {"CUDA_VISIBLE_DEVICES": "3", "PATH": tmp_path}
    assert explain(tmp_path, "train.py", env=env).stdout.startswith("['3']")
    assert explain(tmp_path, "--device", "cpu", "train.py", env=env).stdout.startswith("['']")
    refused = explain(tmp_path, "--device", "cuda", "train.py", env=env)
    assert (refused.returncode, refused.stdout) == (3, "")


def test_an_interpreter_that_does_not_load_the_tracer_is_a_failed_set_up(tmp_path):
    script(tmp_path, BUG)
    wrapper = script(tmp_path, f'#!/bin/sh\nexec {pinned_python("1.10").executable} -E "$@"', "python")
    wrapper.chmod(0o755)
    finished = gradcase("explain", "--python", wrapper, "train.py", cwd=tmp_path)
    assert finished.returncode == 3
    assert "did not load gradcase" in finished.stderr


def test_the_context_manager_reports_and_leaves_nothing_behind(tmp_path):
    program = """\
        import sys, gradcase
        assert "torch" not in sys.modules
        import torch
        before = dict(vars(torch.Tensor))
        try:
            with gradcase.explain() as session:
                y = torch.ones(3, requires_grad=True).exp()
                y += 1
                y.sum().backward()
        except RuntimeError:
            print(session.findings[0].write.line, before == dict(vars(torch.Tensor)), sys.gettrace())
        """
    finished = with_gradcase_installed(tmp_path, script(tmp_path, program))
    assert finished.stdout == "8 True None\n"
    assert "train.py:8   y += 1" in finished.stderr


def test_the_pytest_plugin(tmp_path):
    suite = """\
        import pytest, torch

        def exp():
            return torch.ones(3, requires_grad=True).exp()

        def test_raises():
            y = exp()
            y += 1
            y.sum().backward()

        def test_silent():
            y = exp()
            y.data.zero_()
            y.sum().backward()

        def test_expects_the_error():
            with pytest.raises(RuntimeError):
                test_raises()

        def test_correct():
            exp().sum().backward()
        """
    script(tmp_path, suite, "test_model.py")
    words = ["-m", "pytest", "-p", "gradcase.pytest_explain", "--gradcase-explain"]
    finished = with_gradcase_installed(tmp_path, *words, requirements=["pytest"])
    assert "2 failed, 2 passed" in finished.stdout, finished.stdout + finished.stderr
    summary = finished.stdout.partition(" gradcase explain ")[2]
    assert "test_model.py:8   y += 1" in summary
    assert "test_model.py:13   y.data.zero_()" in summary


@pytest.mark.weekly
@pytest.mark.parametrize(("release", "func"), [("1.13", "functorch"), ("2.13", "torch.func")])
def test_a_large_saved_tensor_can_be_checked_inside_a_func_transform(tmp_path, release, func):
    program = f"""\
        import torch, {func}
        y = torch.ones(20_000, requires_grad=True).exp()

        def loss(weight):
            doubled = weight * 2
            return doubled.sum()

        {func}.vmap({func}.grad(loss))(torch.ones(2, 3))
        y += 1
        y.sum().backward()
        """
    script(tmp_path, program)
    assert written_lines(explain(tmp_path, "--json", "train.py", release=release)) == [9]
