"""Installing, and what can go wrong with it. Every server here is the test's own, on the loopback address."""

import functools
import http.server
import io
import json
import os
import platform
import shlex
import socket
import subprocess
import tarfile
import threading

import pytest
from support import GRADCASE, cells_of, gradcase, missing, variables, verdicts_of, write_case

from gradcase.base.errors import SetupError
from gradcase.environments.local import registries
from gradcase.environments.local.backend import require_supported_platform
from gradcase.environments.local.store import Store

RUN = ["run", "--torch", "1.10", "--json"]


@pytest.fixture
def dead_address():
    with socket.socket() as held:  # bound and never listening, so a connection is refused
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}"


def offline(address):
    return {
        "GRADCASE_CONDA_FORGE": f"{address}/conda-forge",
        "UV_DEFAULT_INDEX": address,
        "UV_HTTP_RETRIES": 0,
    }


def keep_one_package(checkout):
    """So that a failing install takes a moment."""
    path = checkout / "locks/cpu/1.10.2.json"
    lock = json.loads(path.read_text())
    lock["conda"] = [{**lock["conda"][0], "file": "one-1-0.tar.bz2"}]
    path.write_text(json.dumps(lock))
    return lock["conda"][0]


def in_user_namespace(*flags):
    command = ["unshare", "--user", *flags]
    if subprocess.run([*command, "true"], capture_output=True).returncode:
        missing("user namespaces")
    return command


@pytest.mark.real
def test_an_unreachable_registry_is_named_and_earlier_results_stay(checkout, tmp_path, dead_address):
    assert gradcase(*RUN, cwd=checkout).returncode == 0
    before = (checkout / "results/1.10.2-cpu.json").read_bytes()
    keep_one_package(checkout)
    finished = gradcase(
        *RUN, cwd=checkout, env={"GRADCASE_CACHE": tmp_path / "cache", **offline(dead_address)}
    )
    assert finished.returncode == 3
    assert set(verdicts_of(finished).values()) == {("setup-failed", "setup-failed")}
    assert "conda-forge could not be reached" in finished.stderr
    assert "will be downloaded" in finished.stderr
    assert (checkout / "results/1.10.2-cpu.json").read_bytes() == before


def test_a_download_with_the_wrong_hash_is_refused(checkout, tmp_path):
    package = keep_one_package(checkout)
    served = tmp_path / "mirror" / package["subdir"] / package["file"]
    served.parent.mkdir(parents=True)
    with tarfile.open(served, "w:bz2") as archive:
        archive.addfile(tarfile.TarInfo("info/index.json"), io.BytesIO())
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        mirror = f"http://127.0.0.1:{server.server_port}/mirror"
        finished = gradcase(
            *RUN, cwd=checkout, env={"GRADCASE_CACHE": tmp_path / "c", "GRADCASE_CONDA_FORGE": mirror}
        )
        server.shutdown()
    assert finished.returncode == 3
    assert "does not have the hash in the lock" in finished.stderr
    assert "No environment" in gradcase("envs", env={"GRADCASE_CACHE": tmp_path / "c"}).stdout


@pytest.mark.real
def test_a_full_disk_is_named(checkout, tmp_path):
    small = tmp_path / "small"
    small.mkdir()
    script = f"mount -t tmpfs -o size=2m none {shlex.quote(str(small))} && {shlex.join([*GRADCASE, *RUN])}"
    finished = subprocess.run(
        [*in_user_namespace("--map-root-user", "--mount"), "sh", "-c", script],
        cwd=checkout,
        env=variables({"GRADCASE_CACHE": small}),
        capture_output=True,
        text=True,
    )
    assert finished.returncode == 3
    assert "The disk that holds the cache is full" in finished.stderr


@pytest.mark.real
def test_an_environments_life(checkout, private_cache, dead_address):
    env = {"GRADCASE_CACHE": private_cache, **offline(dead_address)}
    assert gradcase(*RUN, cwd=checkout, env=env).returncode == 0
    (prefix,) = (path.parent for path in private_cache.glob("envs/torch-*/bin"))
    listed = gradcase("envs", env=env).stdout
    assert prefix.name in listed
    assert "GB" in listed

    (prefix / "font.cache").touch()
    Store(private_cache).check(prefix.name)
    (prefix / "lib/python3.8/site-packages/torch/nn/functional.py").unlink()
    damaged = gradcase(*RUN, "--force", cwd=checkout, env=env)
    assert damaged.returncode == 3
    assert "functional.py is missing" in damaged.stderr
    assert f"gradcase envs --remove {prefix.name}" in damaged.stderr

    assert gradcase("envs", "--remove", "1.1", env=env).returncode == 2
    assert gradcase("envs", "--remove", "1.10", env=env).returncode == 0
    assert not prefix.exists()


@pytest.mark.weekly
@pytest.mark.real
def test_prune_frees_the_environment_and_its_downloads(checkout, private_cache):
    assert gradcase(*RUN, "--prune", cwd=checkout, env={"GRADCASE_CACHE": private_cache}).returncode == 0
    assert sum(path.stat().st_size for path in private_cache.rglob("*") if path.is_file()) < 1_000_000


@pytest.mark.real
def test_the_callers_settings_cannot_change_the_imports(checkout, tmp_path):
    for folder in (tmp_path / "decoy", tmp_path / "user/lib/python3.8/site-packages", checkout):
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "numpy.py").write_text("raise SystemExit('a decoy was imported')")
    case = write_case(
        tmp_path, "case", fix="import numpy; assert '/envs/torch-1.10' in numpy.__file__\ny = y + x"
    )
    decoys = {"PYTHONPATH": tmp_path / "decoy", "PYTHONUSERBASE": tmp_path / "user", "CONDA_PREFIX": tmp_path}
    assert gradcase(*RUN, case, cwd=checkout, env=decoys).returncode == 0


def test_uv_gets_mirrors_and_certificates_and_no_other_setting(monkeypatch, tmp_path):
    for name in [name for name in os.environ if "INDEX" in name]:
        monkeypatch.delenv(name)
    (tmp_path / "pip").mkdir()
    (tmp_path / "pip/pip.conf").write_text("[global]\r\nindex-url = http://127.0.0.1/simple\r\n")
    settings = {
        "XDG_CONFIG_HOME": tmp_path,
        "UV_OVERRIDE": "x.txt",
        "UV_NO_VERIFY_HASHES": "1",
        "SSL_CERT_FILE": "ca",
    }
    for name, value in settings.items():
        monkeypatch.setenv(name, str(value))
    passed = registries.uv_variables()
    assert (passed["UV_DEFAULT_INDEX"], passed["SSL_CERT_FILE"]) == ("http://127.0.0.1/simple", "ca")
    assert not {"UV_OVERRIDE", "UV_NO_VERIFY_HASHES"} & set(passed)


@pytest.mark.real
def test_a_user_who_is_not_root_in_a_read_only_checkout(checkout, tmp_path):
    command = [*in_user_namespace("--map-user=1234", "--map-group=1234"), *GRADCASE, *RUN]
    subprocess.run(["chmod", "-R", "a-w", checkout], check=True)
    refused = subprocess.run(command, cwd=checkout, capture_output=True, text=True)
    assert refused.returncode == 2
    assert "Pass --results DIR" in refused.stderr
    elsewhere = subprocess.run(
        [*command, "--results", tmp_path / "résultats"], cwd=checkout, capture_output=True
    )
    subprocess.run(["chmod", "-R", "u+w", checkout], check=True)
    assert elsewhere.returncode == 0, elsewhere.stderr
    assert len(cells_of(elsewhere)) == 2
    assert (tmp_path / "résultats/index.html").exists()


def test_a_platform_without_locks_is_told_what_works(monkeypatch):
    monkeypatch.setattr(platform, "system", lambda: "Darwin")
    with pytest.raises(SetupError, match=r"(?s)this is Darwin.*--backend docker.*--python"):
        require_supported_platform()
