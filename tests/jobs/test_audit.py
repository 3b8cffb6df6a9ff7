"""`gradcase audit`, from the committed ranges."""

import json
import subprocess
import sys
import venv

import pytest
import uv
from support import gradcase, variables

from gradcase.environments.pinned import pinned_python

MARS = "timm_mars_last_grad"


def audit(folder, *words):
    finished = gradcase("audit", "--json", *words, cwd=folder)
    assert finished.stdout, finished.stderr
    return finished, {bug["case"]: bug for bug in json.loads(finished.stdout)["bugs"]}


def audit_of(folder, text, name="requirements.txt"):
    (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return audit(folder, "-r", name)


@pytest.mark.parametrize(
    ("line", "status"),
    [
        ("timm==1.0.29", "affected"),
        ("TIMM [extra] == 1.0.20 \\\n  --hash=sha256:00  # why", "affected"),
        ("timm==1.0.9", "not-affected"),
        ("timm==1.0.30", "not-affected"),
        ("timm>=1.0.15,<1.0.25", "affected"),
        ("timm>=1.0.15\ntimm<1.0.25", "affected"),
        ("timm~=0.9.0", "not-affected"),
        ("timm", "unknown"),
        ("timm==99.0", "unknown"),
        ("timm==1.0.29+ours", "unknown"),
        ("timm @ git+https://example.invalid/fork.git", "unknown"),
        ("-e git+https://example.invalid/timm.git@main", "unknown"),
    ],
)
def test_a_requirement(tmp_path, line, status):
    assert audit_of(tmp_path, line)[1][MARS]["status"] == status


def test_the_table_has_silent_bugs_first_and_the_mended_version(tmp_path):
    finished, bugs = audit_of(tmp_path, "unet==0.7.8\r\ncame_pytorch==0.1.2\r\n".encode("utf-16"))
    assert finished.returncode == 1
    assert [(name, bug["silent"], bug["measured"]) for name, bug in bugs.items()] == [
        ("came_momentum_scaled", True, True),
        ("unet_residual_iadd", False, True),
    ]
    first, second = (line.split() for line in finished.stderr.splitlines()[2:4])
    assert (first[:3], first[-1], second[0]) == (["came-pytorch", "0.1.2", "Silent:"], "0.1.3", "CAME")
    assert "It shows on torch 1.10.2 to" in " ".join(finished.stderr.split())


def test_a_bug_that_needs_another_torch_is_no_alarm(tmp_path):
    def status(torch):
        return audit_of(tmp_path, f"unet==0.7.8\ntorch{torch}")[1]["unet_residual_iadd"]["status"]

    assert [status(each) for each in ("==1.9.1", "==2.5.1+cu121", ">=1.8")] == [
        "not-affected",
        "affected",
        "affected",
    ]


def test_a_bug_that_returns_is_not_hidden_by_its_first_fix(tmp_path):
    bugs = [audit_of(tmp_path, f"captum=={each}")[1]["captum_deeplift_relu"] for each in ("0.1.0", "0.5.0")]
    assert [(bug["status"], bug["fixed_in"], bug["returns_in"]) for bug in bugs] == [
        ("affected", "0.2.0", "0.5.0"),
        ("affected", "0.6.0", None),
    ]


def test_torchs_defects_count_and_a_misuse_does_not(tmp_path):
    bugs = audit_of(tmp_path, "torch==2.5.0\ntorchvision==0.14.1")[1]
    assert "torch_state_dict_best_model" not in bugs
    ddp = bugs["torch_ddp_batchnorm_twice"]
    assert (ddp["status"], ddp["measured"], ddp["fixed_in"]) == ("affected", False, "2.12.1")
    assert bugs["torchvision_mlp_dropout"]["status"] == "affected"
    fsdp = audit_of(tmp_path, "torch==2.6.0")[1]["torch_fsdp_output_iadd"]
    assert fsdp["status"] == "unknown", "it has the code, and only cannot run it on the CPU"
    nightly = audit_of(tmp_path, "torch==2.6.0.dev20241101")[1]
    assert {bug["status"] for bug in nightly.values()} == {"unknown"}
    assert gradcase("audit", "torch_state_dict_best_model").returncode == 2


def test_included_files_and_constraints(tmp_path):
    (tmp_path / "pins.txt").write_text("timm==1.0.29\nunet==0.7.8\n")
    (tmp_path / "base.txt").write_text("timm\n-r requirements.txt\n-r base.txt\n")
    bugs = audit_of(tmp_path, "-r base.txt\n-c pins.txt\n")[1]
    assert (bugs[MARS]["status"], {bug["library"] for bug in bugs.values()}) == ("affected", {"timm"})


@pytest.mark.parametrize(
    ("text", "named"),
    [
        (b"timm==1.0.29\nunet=0.7.8=py_0\n", "line 2: unet=0.7.8=py_0"),
        (b"timm 1.0.29\n", "line 1: timm 1.0.29"),
        (b"-r missing.txt\n", "missing.txt"),
        (b"timm==1.0.29\ntimm==1.0.30\n", "No version of timm fits"),
        (b"# caf\xe9\ntimm==1.0.29\n", "not UTF-8"),
        (b"#" * 1_000_001, "limit of 1 MB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_cannot_be_read_is_refused(tmp_path, text, named):
    (tmp_path / "requirements.txt").write_bytes(text)
    finished = gradcase("audit", "--json", "-r", "requirements.txt", cwd=tmp_path, env={"PYTHONUTF8": 1})
    assert (finished.returncode, finished.stdout) == (2, "")
    assert named in finished.stderr


def test_a_line_without_a_name_is_named_without_its_password(tmp_path):
    finished, _ = audit_of(tmp_path, "git+https://me:secret@example.invalid/ours.git\n")
    assert "line 1: git+https://****@example.invalid/ours.git" in finished.stderr
    assert finished.returncode == 0
    finished, _ = audit_of(tmp_path, "https://me:a@secret@example.invalid/ours.zip?token=secret\n")
    assert "line 1: https://****@example.invalid/ours.zip?****" in finished.stderr


def test_a_fork_stays_unknown_whatever_the_torch(tmp_path):
    assert (
        audit_of(tmp_path, "unet==0.7.8+ours\ntorch==1.9.1")[1]["unet_residual_iadd"]["status"] == "unknown"
    )


@pytest.mark.parametrize(
    ("name", "table", "indexed", "forked"),
    [
        ("uv.lock", "package", 'source = { registry = "x" }', 'source = { git = "x" }'),
        ("poetry.lock", "package", 'source = { type = "legacy" }', 'source = { type = "git" }'),
        ("pylock.toml", "packages", "", 'directory = { path = "x" }'),
    ],
)
def test_a_lock(tmp_path, name, table, indexed, forked):
    entries = (("timm", "1.0.29", indexed), ("came-pytorch", "0.1.2", forked))
    text = "".join(f'[[{table}]]\nname = "{n}"\nversion = "{v}"\n{source}\n' for n, v, source in entries)
    bugs = audit_of(tmp_path, f"\ufeff{text}", name)[1]
    assert (bugs[MARS]["status"], bugs["came_momentum_scaled"]["status"]) == ("affected", "unknown")


def test_a_team_accepts_a_bug(tmp_path):
    project = '[project]\ndependencies = ["came-pytorch==0.1.2"]\n[tool.gradcase]\nignore-bugs = ["%s"]\n'
    finished, bugs = audit_of(tmp_path, project % "came_momentum_scaled", "pyproject.toml")
    assert (finished.returncode, bugs["came_momentum_scaled"]["ignored"]) == (0, True)
    assert "0 affected, 1 ignored" in finished.stderr
    (tmp_path / "pyproject.toml").write_text(project % "came_momentum_scale")
    assert "Did you mean came_momentum_scaled?" in gradcase("audit", cwd=tmp_path).stderr


def test_an_environment_is_read_without_importing_from_it(tmp_path):
    venv.create(tmp_path / "my env", symlinks=True)
    site = next(tmp_path.glob("my env/lib/*/site-packages"))
    for name, version in (("timm", "1.0.29"), ("CAME_pytorch", "0.1.2"), ("unet", "0.7.8")):
        (info := site / f"{name}-{version}.dist-info").mkdir()
        (info / "METADATA").write_text(f"Name: {name}\nVersion: {version}\n")
        (site / f"{name}.py").write_text("open('imported', 'w')")
        if name != "timm":
            (info / "direct_url.json").write_text('{"url": "file:///x", "dir_info": {}}')
    (info / "INSTALLER").write_text("conda\n")
    (tmp_path / "json.py").write_text("open('imported', 'w')")
    command = [sys.executable, "-I", "-m", "gradcase", "audit", "--json", "--python", "my env"]
    bugs = json.loads(subprocess.run(command, cwd=tmp_path, capture_output=True).stdout)["bugs"]
    statuses = {bug["case"]: bug["status"] for bug in bugs}
    assert [statuses[name] for name in (MARS, "came_momentum_scaled", "unet_residual_iadd")] == [
        "affected",
        "unknown",
        "affected",
    ]
    assert not (tmp_path / "imported").exists()


@pytest.mark.weekly
@pytest.mark.real
def test_run_finds_a_bug_that_was_put_back_into_a_checkout(tmp_path):
    def run_uv(*words):
        subprocess.run([uv.find_uv_bin(), "-q", *words], env=variables({"UV_SYSTEM_CERTS": 1}), check=True)

    environment, checkout = tmp_path / "venv", tmp_path / "checkout"
    run_uv("venv", "--system-site-packages", "--python", pinned_python("1.10").executable, environment)
    install = ["pip", "install", "--no-deps", "--link-mode=copy", "--python", environment]
    run_uv(*install, "--target", checkout, "came-pytorch==0.1.3")
    (checkout / "pyproject.toml").write_text('[project]\nname = "came-pytorch"\nversion = "0.1.3"\n')
    next(checkout.glob("*.dist-info")).rename(tmp_path / "unused")
    run_uv(*install, "-e", checkout)

    def status(*words):
        finished, bugs = audit(tmp_path, "--python", environment, *words)
        return finished.returncode, bugs["came_momentum_scaled"]["status"]

    assert status("came_momentum_scaled") == (0, "unknown")
    assert status("--run", "came_momentum_scaled") == (0, "not-affected")
    source = checkout / "came_pytorch" / "CAME.py"
    source.write_text(source.read_text().replace("exp_avg.clone()", "exp_avg"))
    before = sorted([*checkout.rglob("*"), *environment.rglob("*")])
    assert status("--run", "came_momentum_scaled") == (1, "affected")
    assert sorted([*checkout.rglob("*"), *environment.rglob("*")]) == before
    assert status("--run", "came_momentum_scaled", MARS) == (4, "affected")
    source.write_text("import gone")
    assert status("--run", "came_momentum_scaled") == (4, "unknown")
