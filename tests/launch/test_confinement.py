"""What works inside the confinement, what it says when it is in the way, and what it leaves behind."""

import os
import signal
import socket
import subprocess
import sys
import textwrap
from pathlib import Path

import psutil
import pytest
from support import gradcase, has_ended, variables, wait_for
from support.confining import (
    Servers,
    answer_of,
    command_on,
    gradcase_on,
    require_namespaces,
    state_of,
    with_mounts,
)
from support.sampling import first

from gradcase.base.progress import SILENT
from gradcase.base.workspace import cache_directory
from gradcase.environments.pinned import pinned_python
from gradcase.launch.confinement.bubblewrap import find_bubblewrap

pytestmark = pytest.mark.real
on_both = pytest.mark.parametrize("machine", ["overlay", "landlock"])
on_the_first = pytest.mark.parametrize("machine", first(["overlay", "landlock"], 1))

BUG = """\
import torch
x = torch.randn(3, requires_grad=True)
y = x.exp()
y += 1
y.sum().backward()
"""


@pytest.fixture
def project(tmp_path):
    (tmp_path / "project").mkdir()
    return tmp_path / "project"


def tried(machine, project, source, *flags, arguments=(), torch="1.10", **options):
    (project / "train.py").write_text(textwrap.dedent(source))
    finished = gradcase_on(
        machine, "try", "--torch", torch, "--json", *flags, "train.py", *arguments, cwd=project, **options
    )
    (run,) = answer_of(finished)["runs"]
    return run, (run["detail"], Path(run["log"]).read_text())


@on_both
def test_a_script_clears_and_rotates_its_folders(machine, project, tmp_path):
    for name in ("runs/a", "runs/b", "runs/c", "runs/d", "far/e", "other"):
        (tmp_path / name).mkdir(parents=True)
        (tmp_path / name / "best.pt").write_text("precious")
    (project / "link").symlink_to(tmp_path / "far")
    source = """\
        import os, pathlib, shutil, sys, tempfile
        for folder in (sys.argv[1], "../runs/b", "link/e"):
            shutil.rmtree(folder)
            os.makedirs(folder)
            assert not os.listdir(folder)
        os.rename("../runs/c", "../runs/c.old")
        pathlib.Path("../runs/d").replace("d")
        assert open("../runs/c.old/best.pt").read() == open("d/best.pt").read() == "precious"
        (pathlib.Path("../runs/new").resolve() / "deep").mkdir(parents=True)
        open(os.path.realpath("../other/log"), "a").close()
        os.replace(tempfile.mkstemp()[1], "d/best.pt")
    """
    (project / "train.py").write_text(textwrap.dedent(source))
    before = state_of(tmp_path / "runs"), state_of(tmp_path / "far")
    run, why = tried(machine, project, source, arguments=[tmp_path / "runs/a"])
    assert run["outcome"] == "ok", why
    assert (state_of(tmp_path / "runs"), state_of(tmp_path / "far")) == before


@on_the_first
def test_ranks_and_loader_workers_talk_to_each_other(machine, project):
    source = """\
        import torch
        torch.distributed.init_process_group("gloo")
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 1))
        for batch in torch.utils.data.DataLoader(torch.ones(8, 2), 2, num_workers=2):
            model(batch).sum().backward()
    """
    (project / "train.py").write_text(textwrap.dedent(source))
    torchrun = ["-m", "torch.distributed.run", "--standalone", "--nproc_per_node=2", "train.py"]
    finished = gradcase_on(machine, "try", "--torch", "2.13", "--json", *torchrun, cwd=project)
    (run,) = answer_of(finished)["runs"]
    assert run["outcome"] == "ok", Path(run["log"]).read_text()


@on_the_first
def test_caches_are_read_and_trackers_log_offline(machine, project, tmp_path):
    model = tmp_path / "home/.cache/huggingface/hub/models--lab--net"
    hub = tmp_path / "home/.cache/torch/hub/lab_net_main"
    files = {
        model / "refs/main": "a" * 40,
        model / "snapshots" / ("a" * 40) / "config.json": "cached",
        hub / "hubconf.py": "def net():\n    return 'from the hub'",
    }
    for path, text in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    source = """\
        import huggingface_hub, torch, wandb
        from torch.utils.tensorboard import SummaryWriter
        assert open(huggingface_hub.hf_hub_download("lab/net", "config.json")).read() == "cached"
        assert torch.hub.load("lab/net", "net", trust_repo=True) == "from the hub"
        with wandb.init(project="lab") as run, SummaryWriter() as writer:
            run.log({"loss": 1.0})
            writer.add_scalar("loss", 1.0)
    """
    libraries = [f"--with={name}" for name in ("huggingface_hub", "wandb", "tensorboard")]
    before = state_of(tmp_path / "home")
    env = {"HOME": tmp_path / "home", "GRADCASE_CACHE": cache_directory()}
    run, why = tried(machine, project, source, *libraries, torch="2.13", env=env)
    assert run["outcome"] == "ok", why
    assert {"runs", "wandb"} <= set(os.listdir(run["files"]))
    assert (os.listdir(project), state_of(tmp_path / "home")) == (["train.py"], before)


@on_both
def test_a_gpus_files_can_be_opened_and_shared_memory_is_spared(machine, project, tmp_path):
    (devices := tmp_path / "dev").mkdir()
    binds = (
        f"touch {devices}/{name} && mount --bind /dev/{name} {devices}/{name}"
        for name in ("null", "zero", "full", "random", "urandom", "tty")
    )
    mounts = with_mounts(
        f"{' && '.join(binds)} && touch {devices}/nvidia0 && mount --bind /dev/zero {devices}/nvidia0 "
        f"&& mkdir {devices}/shm && echo data > {devices}/shm/dataset && mount --rbind {devices} /dev"
    )
    source = """\
        import contextlib
        assert open("/dev/nvidia0", "r+b", buffering=0).read(1) == b"\\0"
        assert open("/dev/shm/dataset").read() == "data\\n"
        open("/dev/shm/mine", "w").write("new")
        with contextlib.suppress(OSError):
            open("/dev/shm/dataset", "w").write("spoilt")
    """
    run, why = tried(machine, project, source, before=mounts)
    assert run["outcome"] == "ok", why
    assert {path.name: path.read_text() for path in (devices / "shm").iterdir()} == {"dataset": "data\n"}


def test_a_project_with_a_mount_in_it_and_a_file_system_that_cannot_be_overlaid(project, tmp_path):
    for name in ("data", "project/data", "project/runs", "deep", "once", "twice", "u", "w", "u2", "w2"):
        (tmp_path / name).mkdir()
    for name in ("data/a", "project/b", "project/runs/c", "deep/d"):
        (tmp_path / name).write_text("precious")
    overlay = "mount -t overlay x -o userxattr,lowerdir=../{},upperdir=../{},workdir=../{} ../{}".format
    # The kernel stacks no more than two overlays.
    stacked = f"{overlay('deep', 'u', 'w', 'once')} && {overlay('once', 'u2', 'w2', 'twice')}"
    source = """\
        for path in ("data/a", "b", "runs/c", "../twice/d"):
            assert open(path).read() == "precious"
            open(path, "w").close()
    """
    run, why = tried(
        "overlay", project, source, before=with_mounts(f"mount --bind ../data data && {stacked}")
    )
    assert run["outcome"] == "n/a", why
    assert f"refused a write to {tmp_path}/twice/d" in run["detail"]
    assert sorted(path.name for path in Path(run["files"]).rglob("*") if path.is_file()) == ["a", "b", "c"]
    assert {(tmp_path / name).read_text() for name in ("data/a", "project/b", "project/runs/c")} == {
        "precious"
    }
    assert not os.listdir(tmp_path / "u2")


def test_a_disk_that_is_mounted_during_a_run_is_not_written(tmp_path):
    require_namespaces()
    program = Path(__file__).with_name("programs") / "late_mount.py"
    command = [*with_mounts("true"), sys.executable, program]
    finished = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert finished.stdout == "precious\n", finished.stderr
    assert "Read-only file system" in finished.stderr


def test_mounts_and_folders_come_and_go_while_a_run_starts(project, tmp_path):
    for name in ("bin", "old", "spare"):
        (tmp_path / name).mkdir()
    (project / "train.py").write_text(f"{BUG}open('best.pt', 'w').write('new')")
    (project / "best.pt").write_text("precious")
    # Two of every three starts find another machine than the one that they were planned for.
    changing = f"""\
        #!/bin/sh
        cd {tmp_path}
        case "$*" in *train.py*)
            echo >>starts
            case $(($(wc -l <starts) % 3)) in
            1) if [ -d old ]; then umount old; rmdir old; fi; mkdir spare/disk; mount -t tmpfs x spare/disk ;;
            2) umount spare/disk; rm -r spare ;;
            0) mkdir spare ;;
            esac
        esac
        exec {find_bubblewrap(SILENT)} "$@"
    """
    (tmp_path / "bin/bwrap").write_text(textwrap.dedent(changing))
    (tmp_path / "bin/bwrap").chmod(0o755)
    env = {"PATH": f"{tmp_path}/bin:{os.environ['PATH']}", "GRADCASE_CONFINEMENT": "overlay"}
    words = ["fix", "--torch", "1.10", "--json", "train.py"]
    finished = gradcase_on(
        "as it is", *words, cwd=project, env=env, before=with_mounts("mount -t tmpfs x ../old")
    )
    assert answer_of(finished)["outcome"] == "verified"
    starts = len((tmp_path / "starts").read_text())
    assert starts >= 6 and starts % 3 == 0
    assert (project / "best.pt").read_text() == "precious"


@on_both
def test_a_refused_connection_is_named_and_allow_network_lets_it_through(machine, project, tmp_path):
    with Servers(tmp_path) as servers:
        source = f"""\
            import socket
            for family, kind, address in {[(int(f), int(k), a) for f, k, a in servers.addresses]!r}:
                client = socket.socket(family, kind)
                client.connect(address)
                client.send(b"metric")
        """
        run, _ = tried(machine, project, source)
        assert run["outcome"] == "n/a"
        assert (
            "refused a connection to {}:{}; --allow-network".format(*servers.addresses[0][2]) in run["detail"]
        )
        assert not servers.reached()
        run, why = tried(machine, project, source, "--allow-network")
        assert run["outcome"] == "ok", why
        assert servers.reached() == servers.sockets


def test_only_the_test_that_was_refused_is_excused(project):
    (project / "test_it.py").write_text(
        "import socket, torch\n"
        "def test_tracker():\n    socket.create_connection(('127.0.0.1', PORT))\n"
        "def test_old_api():\n    assert open('nothing')\n"
    )
    with socket.create_server(("127.0.0.1", 0)) as server:
        (project / "conftest.py").write_text(f"import builtins; builtins.PORT = {server.getsockname()[1]}")
        (run,) = answer_of(gradcase("try", "--torch", "1.10", "--json", "-m", "pytest", cwd=project))["runs"]
    assert run["outcome"] == "error"
    assert run["detail"].startswith("1 failed, 1 cannot run (gradcase's confinement refused a connection")


def test_a_refused_write_is_named_and_no_patch_is_blamed(project, tmp_path):
    saving = f"import subprocess\nsubprocess.run(['touch', '{tmp_path}/last.pt'], check=True)\n"
    for source, outcome, status in [(BUG + saving, "unverified", 1), (saving + BUG, "none", 4)]:
        (project / "train.py").write_text(source)
        finished = gradcase_on("landlock", "fix", "--torch", "1.10", "--json", "train.py", cwd=project)
        answer = answer_of(finished)
        assert (answer["outcome"], finished.returncode) == (outcome, status)
        assert f"confinement refused a write to {tmp_path}/last.pt" in answer["reason"]


@on_both
def test_the_users_other_processes_get_no_signal(machine, project):
    with subprocess.Popen(["sleep", "300"]) as other:
        tried(machine, project, f"import os; os.kill({other.pid}, 9)")
        assert other.poll() is None
        other.kill()


@on_both
def test_no_apart_writes_the_real_files_and_reaches_no_server(machine, project, tmp_path):
    with Servers(tmp_path) as servers:
        source = f"""\
            import socket
            open("best.pt", "w").write("new")
            socket.socket().connect_ex({servers.addresses[0][2]})
            socket.socket(socket.AF_UNIX).connect_ex({servers.addresses[2][2]!r})
        """
        run, why = tried(machine, project, source, "--no-apart")
        assert (run["outcome"], servers.reached()) == ("ok", []), why
    assert (project / "best.pt").read_text() == "new"


def test_where_nothing_confines_the_script_does_not_run(project, tmp_path):
    (project / "train.py").write_text(f"open('near', 'w'), open('{tmp_path}/far', 'w')\n{BUG}")
    env = {"GRADCASE_CONFINEMENT": "overlay"}  # which that machine forbids
    for words in (["fix", "train.py"], ["try", "train.py"], ["new", "my_bug", "--from", "train.py"]):
        finished = gradcase_on("landlock", words[0], "--torch", "1.10", *words[1:], cwd=project, env=env)
        assert finished.returncode == 3
        assert "--backend docker" in finished.stderr and "--unconfined" in finished.stderr
    assert not (tmp_path / "far").exists()
    words = ["fix", "--torch", "1.10", "--unconfined", "--json", "train.py"]
    assert answer_of(gradcase_on("landlock", *words, cwd=project, env=env))["outcome"] == "verified"
    assert ((tmp_path / "far").exists(), os.listdir(project)) == (True, ["train.py"])


def test_a_wrapper_that_skips_gradcase_is_still_confined(project):
    python = pinned_python("1.10")
    (wrapper := project / "python").write_text(f'#!/bin/sh\nexec {python.executable} -E "$@"\n')
    wrapper.chmod(0o755)
    (project / "train.py").write_text("open('made', 'w')")
    finished = gradcase("fix", "--python", wrapper, "train.py", cwd=project)
    assert finished.returncode == 3
    assert sorted(os.listdir(project)) == ["python", "train.py"]


def test_a_script_that_never_ends_gets_its_patch(project):
    (project / "train.py").write_text(f"{BUG}import time\nwhile True:\n    time.sleep(1)\n")
    answer = answer_of(gradcase("fix", "--torch", "1.10", "--json", "train.py", cwd=project))
    assert answer["outcome"] == "verified"
    assert "did not end" in answer["reason"]


@on_both
@pytest.mark.parametrize("stop", first([signal.SIGKILL, signal.SIGTERM], 1))
def test_no_process_outlives_gradcase_and_the_next_run_clears_its_files(machine, stop, project, tmp_path):
    (temporary := tmp_path / "t").mkdir()
    env = {"TMPDIR": temporary}
    (project / "train.py").write_text("import os, time\nos.system('setsid -f sleep 301')\ntime.sleep(300)")
    command = command_on(machine, "fix", "--torch", "1.10", "train.py")
    with subprocess.Popen(command, cwd=project, env=variables(env), stderr=subprocess.DEVNULL) as run:

        def has_its_daemon():
            try:
                return any(
                    each.name() == "sleep" for each in psutil.Process(run.pid).children(recursive=True)
                )
            except psutil.NoSuchProcess:
                return False

        wait_for(has_its_daemon)
        processes = psutil.Process(run.pid).children(recursive=True)
        run.send_signal(stop)
    wait_for(lambda: all(map(has_ended, processes)))
    assert bool(list(temporary.glob("gradcase-*"))) == (stop == signal.SIGKILL)
    assert tried(machine, project, "", env=env)[0]["outcome"] == "ok"
    assert not list(temporary.glob("gradcase-*"))


@pytest.mark.parametrize(
    ("command", "machine", "filled"), [("try", "overlay", 0), ("fix", "landlock", 0), ("fix", "overlay", 40)]
)
def test_a_full_temporary_folder_is_no_verdict(command, machine, filled, project, tmp_path):
    (temporary := tmp_path / "t").mkdir()
    (project / "train.py").write_text("import torch\ntorch.save(torch.ones(20_000_000), 'last.pt')")
    mounts = (
        f"mount -t tmpfs -o size=40m x {temporary} && fallocate -l {filled * 2**20 or 1} {temporary}/other"
    )
    words = [command, "--torch", "1.10", "train.py"]
    finished = gradcase_on(
        machine, *words, cwd=project, env={"TMPDIR": temporary}, before=with_mounts(mounts)
    )
    assert (finished.returncode, finished.stdout) == (3, "")
    assert f"The temporary folder {temporary} is full" in finished.stderr


def test_a_pinned_library_is_compiled_once(project):
    python = pinned_python("1.10", ["toolz==0.11.1"])
    for stale in Path(python.variables["PYTHONPATH"]).rglob("*.pyc"):
        stale.unlink()
    run, why = tried(
        "as it is", project, "import toolz", "--with=toolz==0.11.1", env={"PYTHONDONTWRITEBYTECODE": ""}
    )
    assert (run["outcome"], run["files"]) == ("ok", None), why
    assert list(Path(python.variables["PYTHONPATH"]).glob("toolz/__pycache__/itertoolz.*.pyc"))
