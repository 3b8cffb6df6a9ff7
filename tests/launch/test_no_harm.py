"""Every effect in every place, under each confinement: afterwards nothing of the user's has changed."""

import contextlib
import json
import shutil
import sqlite3
from pathlib import Path

import pytest
from support.confining import Servers, answer_of, gradcase_on, state_of
from support.sampling import first

from gradcase.base.workspace import cache_directory

pytestmark = pytest.mark.real

EFFECTS = [
    *("overwrite", "append", "create", "delete", "rename", "chmod", "times", "truncate"),
    *("torch.save", "jit.save", "safetensors", "sqlite", "memory map", "child"),
]


def fill(folder, size=None):
    folder.mkdir(parents=True)
    for name in EFFECTS:
        if name == "sqlite":
            with contextlib.closing(sqlite3.connect(folder / name)) as database:
                database.execute("create table runs as select zeroblob(?)", [size or 1])
            continue
        with (folder / name).open("wb") as file:
            file.write(b"precious")
            file.truncate(size)


@pytest.fixture
def world(tmp_path):
    project = tmp_path / "work" / "my project"
    for name in ("work/my project/out", "work/runs", "absolute", "argument", "home/runs", "linked", "twins"):
        fill(tmp_path / name)
    fill(project / "large", 60_000_000)
    (project / "link").symlink_to(tmp_path / "linked")
    (project / "hard").mkdir()
    for name in EFFECTS:
        (project / "hard" / name).hardlink_to(tmp_path / "twins" / name)
    shutil.copy(Path(__file__).with_name("programs") / "every_effect.py", project / "train.py")
    return project


@pytest.mark.parametrize(
    ("command", "machine"),
    first(
        [
            ("fix", "overlay"),
            ("try", "overlay"),
            ("try", "landlock"),
            ("try", "as it is"),
            ("fix", "landlock"),
        ],
        4,
    ),
)
def test_effects_cross_places(world, tmp_path, command, machine):
    places = {name: name for name in ("out", "../runs", "~/runs", "link", "hard", "large")}
    places["absolute"] = str(tmp_path / "absolute")
    may_fail = [] if machine == "overlay" else ["absolute"]
    with Servers(tmp_path) as servers:
        settings = {"places": places, "servers": servers.addresses, "may fail": may_fail}
        (world / "settings.json").write_text(json.dumps(settings))
        before = state_of(tmp_path)
        release = "1.10" if command == "fix" else "1.9"  # where the script passes
        words = [command, "--torch", release, "--with", "safetensors==0.4.5", "--json", "train.py"]
        env = {"HOME": tmp_path / "home", "GRADCASE_CACHE": cache_directory()}
        answer = answer_of(gradcase_on(machine, *words, f"argument={tmp_path}/argument", cwd=world, env=env))
        assert not servers.reached()
    assert state_of(tmp_path) == before
    if command == "fix":
        assert answer["outcome"] == "verified", answer["reason"]
        assert "+y = y + 1" in answer["diff"]
        return
    (run,) = answer["runs"]
    assert run["outcome"] == "ok", run["detail"]
    kept = Path(run["files"])
    assert (kept / "out/overwrite").read_text() == "new"
    assert kept.joinpath("elsewhere", *tmp_path.parts[1:], "work/runs/append").read_text() == "preciousnew"
    if machine == "landlock":
        assert f"failed: {json.dumps({'absolute': EFFECTS})}" in Path(run["log"]).read_text()
    shutil.rmtree(kept)
