"""Real images, built from docker/ by a real engine."""

import json
import os
import shutil
import socket
import subprocess

import pytest
from support import GRADCASE, ROOT, cells_of, fake_gpu, gradcase, missing, variables, write_case
from support.sampling import first

pytestmark = pytest.mark.real

# Its packages unpack several times faster than those of the old releases.
RUN = ["run", "--torch", "2.13", "--json"]
IN_DOCKER = ["--backend", "docker"]
CONFINED = """\
import socket
assert [name for _, name in socket.if_nameindex()] == ["lo"], "there is a network"
assert os.statvfs(__file__).f_flag & os.ST_RDONLY, "the case can be written"
assert open("/proc/1/comm").read() == "tini\\n", "nothing reaps orphans"
assert socket.gethostbyname(socket.gethostname()).startswith("127."), "torchrun and gloo look it up"
assert os.statvfs("/dev/shm").f_blocks * os.statvfs("/dev/shm").f_frsize > 1e10, "too little for DataLoader"
y = y + x"""


def engine_settings(engine):
    if not shutil.which(engine) or subprocess.run([engine, "info"], capture_output=True).returncode:
        missing(f"a running {engine}")
    return {"GRADCASE_ENGINE": engine}


def check_the_network_and_a_kill(folder, env):
    with socket.create_server(("127.0.0.1", 0)) as server:
        connect = f"import socket, time\nkept = socket.create_connection({server.getsockname()})\n"
        (folder / "waits.py").write_text(f"{connect}time.sleep(600)")
        words = ["try", "--torch", "2.13", *IN_DOCKER]
        assert "confinement refused a connection" in gradcase(*words, "waits.py", cwd=folder, env=env).stdout
        command = [*GRADCASE, *words, "--allow-network", "waits.py"]
        with subprocess.Popen(command, cwd=folder, env=variables(env)) as run:
            server.settimeout(120)
            script, _ = server.accept()
            run.kill()
        with script:
            script.settimeout(120)
            assert script.recv(1) == b""  # it has ended


@pytest.mark.parametrize(  # an image takes minutes to build
    ("engine", "other"), first([("docker", "plain"), ("podman", "plain"), ("docker", "mmseg_fpn_iadd")], 1)
)
def test_an_image_gives_the_local_verdicts_and_is_reused(checkout, tmp_path, engine, other):
    env = engine_settings(engine)
    if other == "plain":
        write_case(checkout / "cases", other)
    else:
        shutil.copy(ROOT / f"cases/{other}.py", checkout / "cases")
    local = gradcase(*RUN, "--results", tmp_path, cwd=checkout)
    contained = gradcase(*RUN, *IN_DOCKER, cwd=checkout, env=env)
    assert contained.returncode == 0, contained.stderr
    assert cells_of(contained) == cells_of(local)
    recorded = checkout / "results/2.13.0-cpu.json"
    assert recorded.stat().st_uid == os.getuid()
    provenance = json.loads(recorded.read_text())["provenance"]
    assert provenance["backend"] == "docker"
    assert provenance["image"].startswith("gradcase:2.13.0-cpu-")

    case = write_case(tmp_path / "a, b: é", "confined", fix=CONFINED)
    again = gradcase(*RUN, case, *IN_DOCKER, cwd=checkout, env=env)
    assert again.returncode == 0, again.stderr
    assert "Installing" not in again.stderr

    # A run of some cases on another backend keeps the others' provenance.
    assert gradcase(*RUN, "threedetr_dropout", cwd=checkout).returncode == 0
    merged = json.loads(recorded.read_text())
    assert merged["provenance"]["backend"] == "local"
    assert merged["earlier_provenance"][f"{other}/full"] == provenance

    if other == "plain":  # beside a case with libraries, a script would need an image of its own
        check_a_strangers_scripts(checkout, env)
    else:
        assert gradcase(*RUN, *IN_DOCKER, "--prune", cwd=checkout, env=env).returncode == 0
    for wanted in (f"reference={provenance['image']}", f"label=gradcase.installer={provenance['image']}"):
        assert not subprocess.check_output([engine, "images", "--all", "--quiet", "--filter", wanted])


def check_a_strangers_scripts(tmp_path, env):
    """Its last run removes the image."""
    (tmp_path / "data.txt").write_text("3")
    (tmp_path / "script.py").write_text("import torch\ntorch.ones(int(open('data.txt').read())).view(2)\n")
    (tmp_path / "bug.py").write_text(
        "import torch\ny = torch.ones(1).requires_grad_().exp()\ny += 1\ny.backward()"
    )
    explained = gradcase("explain", "--torch", "2.13", *IN_DOCKER, "--json", "bug.py", cwd=tmp_path, env=env)
    (finding,) = json.loads(explained.stdout)["findings"]
    assert finding["write"] == {"file": str(tmp_path / "bug.py"), "line": 3, "source": "y += 1"}
    fixed = gradcase("fix", "--torch", "2.13", *IN_DOCKER, "--write", "bug.py", cwd=tmp_path, env=env)
    assert fixed.returncode == 0, fixed.stdout + fixed.stderr
    assert "y = y + 1" in (tmp_path / "bug.py").read_text()
    with (tmp_path / "large.pt").open("wb") as large:
        large.truncate(60_000_000)
    writes = "assert open('large.pt').read(1); open('large.pt', 'w'); open('new.txt', 'w')"
    (tmp_path / "exits.py").write_text(f"import os; {writes}; os._exit(125)")  # as an engine that fails does
    words = ["--torch", "2.13", *IN_DOCKER, "--json", "exits.py"]
    (run,) = json.loads(gradcase("try", *words, cwd=tmp_path, env=env).stdout)["runs"]
    assert (run["detail"], sorted(os.listdir(run["files"]))) == (
        "exited with status 125",
        ["large.pt", "new.txt"],
    )
    assert (tmp_path / "large.pt").stat().st_size == 60_000_000
    check_the_network_and_a_kill(tmp_path, env)
    tried = gradcase("try", "--torch", "2.13", *IN_DOCKER, "--prune", "script.py", cwd=tmp_path, env=env)
    assert tried.returncode == 1
    assert "invalid for input of size 3 (script.py:2)" in tried.stdout
    assert "Installing" not in tried.stderr


@pytest.mark.parametrize("engine", ["docker", "podman"])
def test_no_nvidia_runtime_is_found_before_the_build(checkout, tmp_path, engine):
    env = {**engine_settings(engine), **fake_gpu(tmp_path)}
    if shutil.which("nvidia-ctk"):
        missing("a machine without the NVIDIA Container Toolkit")
    finished = gradcase(*RUN, *IN_DOCKER, "--device", "cuda", cwd=checkout, env=env)
    assert finished.returncode == 3
    assert f"{engine} has no NVIDIA runtime" in finished.stderr
    assert "Installing" not in finished.stderr


def test_an_engine_that_does_not_answer(checkout, tmp_path):
    env = {**engine_settings("docker"), "DOCKER_HOST": f"unix://{tmp_path}/none.sock"}
    finished = gradcase(*RUN, *IN_DOCKER, cwd=checkout, env=env)
    assert finished.returncode == 3
    assert "its engine does not answer" in finished.stderr
