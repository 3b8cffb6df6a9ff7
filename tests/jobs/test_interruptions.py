"""Runs that are stopped, or that meet another run."""

import contextlib
import json
import shutil
import signal
import subprocess

import psutil
import pytest
from support import GRADCASE, gradcase, has_ended, variables, wait_for, write_case
from support.sampling import first

from gradcase.environments.local.store import MARKER
from gradcase.results import files

pytestmark = pytest.mark.real


def heed_ctrl_c():
    """A shell starts background jobs with SIGINT ignored, and their children inherit that."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def start(*words, cwd, env=None):
    command = [*GRADCASE, *map(str, words)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(command, cwd=cwd, env=variables(env), preexec_fn=heed_ctrl_c, **pipes)


def recorded(checkout):
    return {cell["case"] for cell in json.loads((checkout / "results/1.10.2-cpu.json").read_text())["cells"]}


@pytest.mark.parametrize("stop", first([signal.SIGINT, signal.SIGTERM, signal.SIGKILL], 1))
def test_finished_cells_are_kept_and_no_process_survives(checkout, tmp_path, stop):
    reached = tmp_path / "reached"
    stall = f"""\
if not os.path.exists({str(reached)!r}):
    subprocess.Popen(["sleep", "300"], start_new_session=True)
    open({str(reached)!r}, "w").close()
    time.sleep(300)
y += x"""
    write_case(checkout / "cases", "a_quick")
    write_case(checkout / "cases", "b_stalls", repro=stall)
    words = ["run", "a_quick", "b_stalls", "--torch", "1.10", "-j", "1", "--json"]
    run = start(*words, cwd=checkout)
    wait_for(reached.exists)
    descendants = psutil.Process(run.pid).children(recursive=True)
    assert "sleep" in [process.name() for process in descendants]
    run.send_signal(stop)
    assert "Traceback" not in run.communicate()[1]
    wait_for(lambda: all(map(has_ended, descendants)))
    if stop != signal.SIGKILL:
        assert run.returncode == 130
        assert recorded(checkout) == {"a_quick"}
    again = gradcase(*words, cwd=checkout)
    assert (again.returncode, json.loads(again.stdout)["reused"]) == (0, 1)
    assert recorded(checkout) == {"a_quick", "b_stalls"}


def test_a_report_waits_for_a_run_that_is_recording(checkout, tmp_path):
    words = ["run", "--torch", "1.10"]
    write_case(checkout / "cases", "recorded_meanwhile")
    assert gradcase(*words, "threedetr_dropout", cwd=checkout).returncode == 0
    assert gradcase(*words, "--results", tmp_path / "later", cwd=checkout).returncode == 0
    with files.exclusive(checkout / "results"):
        report = start("report", cwd=checkout)
        with contextlib.suppress(subprocess.TimeoutExpired):
            report.wait(3)
        shutil.copy(tmp_path / "later/1.10.2-cpu.json", checkout / "results")
    report.communicate()
    assert "recorded_meanwhile" in (checkout / "results/matrix.csv").read_text()


def test_a_half_built_environment_is_built_again_once_by_two_runs(checkout, private_cache):
    env = {"GRADCASE_CACHE": private_cache}
    killed = start("run", "--torch", "1.10", cwd=checkout, env=env)
    wait_for(lambda: list(private_cache.glob("envs/torch-*/lib")))
    killed.kill()
    killed.communicate()
    assert not list(private_cache.glob(f"envs/*/{MARKER}"))
    assert "half built" in gradcase("envs", env=env).stdout

    write_case(checkout / "cases", "other")
    runs = [
        start("run", name, "--torch", "1.10", cwd=checkout, env=env)
        for name in ("other", "threedetr_dropout")
    ]
    notices = "".join(run.communicate()[1] for run in runs)
    assert [run.returncode for run in runs] == [0, 0], notices
    assert notices.count("Installing torch 1.10.2") == 1
    assert recorded(checkout) == {"other", "threedetr_dropout"}
