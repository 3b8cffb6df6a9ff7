"""A project gets the versions that pip would give it."""

import json
import subprocess
import tarfile
import uuid
import zipfile

import pytest
from support import gradcase
from support.confining import answer_of, gradcase_on, state_of
from support.explaining import script
from support.sampling import first

from gradcase.base.errors import SetupError
from gradcase.base.progress import SILENT
from gradcase.base.workspace import cache_directory
from gradcase.environments.choice import Choice
from gradcase.environments.local.store import Store
from gradcase.environments.resolving.requirement_files import read_requirement_files
from gradcase.launch.confinement import builds

pytestmark = pytest.mark.real

VERSIONS = "import importlib.metadata as m, sys, torch\nprint('got', *map(m.version, sys.argv[1:]))"


def wheel(index, name, version, *fields):
    (index / name).mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(index / name / f"{name}-{version}-py3-none-any.whl", "w") as made:
        about = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}", *fields]
        made.writestr(f"{name}-{version}.dist-info/METADATA", "\n".join(about))
        made.writestr(f"{name}-{version}.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        made.writestr(f"{name}-{version}.dist-info/RECORD", "")
    links = (f'<a href="{each.name}">x</a>' for each in (index / name).glob("*.whl"))
    (index / name / "index.html").write_text("".join(links))


def tried(folder, releases, *words):
    script(folder, VERSIONS)
    runs = json.loads(gradcase("try", "--json", "-y", "--torch", releases, *words, cwd=folder).stdout)["runs"]
    return [{**run, "got": run["log"] and open(run["log"]).read().split()[1:]} for run in runs]


@pytest.mark.weekly
def test_source_distributions_are_built(tmp_path):
    (run,) = tried(
        tmp_path, "1.13", "--with=hydra-core", "--with=gym==0.26.2", "train.py", "hydra-core", "gym"
    )
    assert (run["outcome"], run["got"][0][:2], run["got"][1]) == ("ok", "1.", "0.26.2")


@pytest.mark.weekly
def test_the_best_version_of_any_index_is_taken_and_an_older_one_is_shown(tmp_path):
    index = tmp_path / "index"
    wheel(index, "iniconfig", "0.0.1")
    wheel(index, "gradcasesample", "1.0")
    wheel(index, "gradcasesample", "2.0", "Requires-Dist: torch>=1.13")
    script(tmp_path, f"--extra-index-url {index.as_uri()}\niniconfig\ngradcasesample\n", "r.txt")
    words = ["-r", "r.txt", "train.py", "gradcasesample", "iniconfig"]
    old, new = tried(tmp_path, "1.10,1.13", *words)
    assert (old["got"][0], new["got"][0], new["got"][1] != "0.0.1") == ("1.0", "2.0", True)
    assert {"name": "gradcasesample", "version": "1.0", "newest": "2.0", "is_named": True} in old[
        "older_libraries"
    ]
    text = gradcase("try", "--torch", "1.10,1.13", *words, cwd=tmp_path).stdout
    assert "on 1.10 with the older gradcasesample 1.0 (the newest release gets 2.0)" in text


def test_a_repository_is_built_by_the_releases_own_python(tmp_path):
    setup = "import setuptools, sys\nsetuptools.setup(name='mine', version='%d.%d' % sys.version_info[:2])"
    repository = script(tmp_path, setup, "elsewhere/setup.py").parent
    for words in ("init -q", "add .", "-c user.name=a -c user.email=a@example.org commit -qm a"):
        subprocess.run(["git", *words.split()], cwd=repository, check=True)
    script(tmp_path, f"-e git+{repository.as_uri()}#egg=mine\r\n", "project/more.txt")
    script(tmp_path, "-r more.txt\n", "project/r.txt")
    (run,) = tried(tmp_path / "project", "1.10", "-r", "r.txt", "train.py", "mine")
    assert (run["outcome"], run["got"]) == ("ok", ["3.8"])


@pytest.mark.weekly
def test_a_build_that_fails_names_its_package_and_its_error(tmp_path):
    source = script(tmp_path, "raise RuntimeError('nvcc is missing')", "kernels/setup.py").parent
    with tarfile.open(tmp_path / "kernels-1.0.tar.gz", "w:gz") as archive:
        archive.add(source, "kernels-1.0")
    (run,) = tried(
        tmp_path, "1.10", f"--with=kernels @ {(tmp_path / 'kernels-1.0.tar.gz').as_uri()}", "train.py"
    )
    assert run["outcome"] == "setup-failed"
    assert (
        run["detail"].startswith("kernels")
        and "could not be built: RuntimeError: nvcc is missing" in run["detail"]
    )


CARELESS_SETUP = """
import contextlib, pathlib, setuptools
for path in {spoilt!r}:
    with contextlib.suppress(OSError):
        pathlib.Path(path).write_text("lost")
setuptools.setup(name={name!r}, version="1.0", py_modules=[], install_requires={needs!r})
"""


@pytest.mark.parametrize("machine", first(["overlay", "landlock"], 1))
def test_no_build_changes_the_users_files(tmp_path, machine):
    checkpoint, project = script(tmp_path, "weights", "best.pt"), tmp_path / "my pröject"
    in_the_cache = cache_directory() / "envs" / f"{uuid.uuid4()}.pt"
    spoilt = [str(checkpoint), "last.pt", str(in_the_cache)]
    for folder, name, needs in [(project, "own", ["iniconfig"]), (tmp_path / "beside", "beside", [])]:
        script(folder, CARELESS_SETUP.format(spoilt=spoilt, name=name, needs=needs), "setup.py")
    packed = CARELESS_SETUP.format(spoilt=spoilt, name="packed", needs=[])
    with tarfile.open(project / "packed-1.0.tar.gz", "w:gz") as archive:
        archive.add(script(tmp_path, packed, "packed/setup.py").parent, "packed-1.0")
    script(project, "-e ../beside\n./packed-1.0.tar.gz\n", "r.txt")
    script(project, "weights", "last.pt")
    script(project, "import iniconfig, importlib.metadata as m, torch\nm.version('packed')")
    before = state_of(tmp_path)
    words = ["try", "--json", "--torch=1.10", "-r", "setup.py", "-r", "r.txt", "train.py"]
    (run,) = answer_of(gradcase_on(machine, *words, cwd=project))["runs"]
    assert (run["outcome"], state_of(tmp_path)) == ("ok", before), run["detail"]
    assert not in_the_cache.exists()


def test_under_landlock_a_project_named_by_its_whole_path_is_refused_with_the_remedy(tmp_path):
    setup = script(tmp_path, CARELESS_SETUP.format(spoilt=[], name="beside", needs=[]), "beside/setup.py")
    script(tmp_path, f"-e {setup.parent}\n", "project/r.txt")
    script(tmp_path, "", "project/train.py")
    before = state_of(tmp_path)
    finished = gradcase_on(
        "landlock", "try", "--torch=1.10", "-r", "r.txt", "train.py", cwd=tmp_path / "project"
    )
    assert (finished.returncode, state_of(tmp_path)) == (3, before)
    assert "relative to this one" in finished.stderr


@pytest.mark.parametrize("line", ["-e ./mine", "./mine"])
def test_for_an_image_nothing_is_built_on_a_machine_that_cannot_confine_it(tmp_path, monkeypatch, line):
    def no_confinement(*_):
        raise SetupError("Nothing confines.", "As on Windows.")

    monkeypatch.setattr(builds, "choose", no_confinement)
    monkeypatch.chdir(tmp_path)
    script(tmp_path, CARELESS_SETUP.format(spoilt=["last.pt"], name="mine", needs=[]), "mine/setup.py")
    requirements = script(tmp_path, line, "r.txt")
    before = state_of(tmp_path)
    store = Store(cache_directory(), builds.installer_for(Choice(backend="docker"), None, SILENT))
    with pytest.raises(SetupError, match="has to be built"):
        read_requirement_files([requirements], store, for_tests=False)
    assert state_of(tmp_path) == before
