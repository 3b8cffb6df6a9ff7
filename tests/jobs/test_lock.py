"""`gradcase lock`, against the real registries."""

import json

import pytest
from support import cells_of, gradcase, write_case

pytestmark = pytest.mark.real

ON_1_10 = ["--torch", "1.10", "--device", "cpu"]


def test_one_command_locks_a_cases_libraries_without_their_torch(checkout, tmp_path):
    # kornia 0.7.0 asks for torch>=1.9.1, and for nothing else that the column lacks but packaging.
    level = 'pypi = ["kornia==0.7.0", "einops==0.4.1"]'
    uses = "import einops, pkg_resources; pkg_resources.require('einops==0.4.1')\ny = y + x"
    case = write_case(tmp_path / "my cases", "needy", level=level, fix=uses)
    for name in "abc":  # with this many cases, the worker imports ahead
        write_case(case.parent, name)
    refused = gradcase("run", case, *ON_1_10, cwd=checkout)
    assert refused.returncode == 2
    assert f"gradcase lock '{case}'" in refused.stderr

    assert gradcase("lock", case, *ON_1_10, cwd=checkout).returncode == 0
    (lock,) = (case.parent / "gradcase-locks").iterdir()
    (overlay,) = json.loads(lock.read_text())["overlays"].values()
    assert {package["name"] for package in overlay["pypi"]} - {"packaging"} == {"einops", "kornia"}
    assert "://" not in lock.read_text()
    finished = gradcase("run", case.parent, *ON_1_10, "--json", cwd=checkout)
    assert finished.returncode == 0, finished.stderr
    assert cells_of(finished)["needy", "full", "1.10.2"]["details"]["fix"]["versions"]["einops"] == "0.4.1"


def test_a_library_that_replaces_one_of_the_columns_is_the_one_imported(checkout):
    uses = "import numpy; assert numpy.__version__ == '1.22.4'\ny = y + x"
    write_case(checkout / "cases", "older", level='pypi = ["numpy==1.22.4"]', fix=uses)
    assert gradcase("lock", "older", *ON_1_10, cwd=checkout).returncode == 0
    assert gradcase("run", "older", *ON_1_10, cwd=checkout).returncode == 0


def test_a_version_that_does_not_exist_is_refused(checkout):
    write_case(checkout / "cases", "typo", level='pypi = ["einops==0.4.99"]')
    finished = gradcase("lock", "typo", "--device", "cpu", cwd=checkout)
    assert finished.returncode == 2
    assert "can be installed on no column" in finished.stderr
    assert not list((checkout / "locks/overlays").glob("einops-0.4.99*"))


@pytest.mark.weekly
def test_a_release_is_one_line_and_must_pass_the_smoke_test(checkout, private_cache):
    env = {"GRADCASE_CACHE": private_cache}
    columns, lock = checkout / "locks/columns.toml", checkout / "locks/cpu/1.10.2.json"
    lock.unlink()
    line = '"1.10.2" = { python = "3.8", torchvision = "0.11", cpu.conda = "cpu*", pins = [PINS] }'

    columns.write_text('default = ["1.10"]\n[columns]\n' + line.replace("PINS", '"numpy<1"'))
    unsolvable = gradcase("lock", "--device", "cpu", cwd=checkout, env=env)
    assert (unsolvable.returncode, lock.exists()) == (3, False)
    assert "cannot be solved" in unsolvable.stderr

    columns.write_text('default = ["1.10"]\n[columns]\n' + line.replace("PINS", '"numpy<1.24", "pillow<10"'))
    assert gradcase("lock", "--device", "cpu", cwd=checkout, env=env).returncode == 0
    assert json.loads(lock.read_text())["distributions"]["torch"].startswith("1.10.2")

    lock.unlink()
    (prefix,) = (path.parent for path in private_cache.glob("envs/torch-*/bin"))
    (prefix / "lib/python3.8/site-packages/torchvision/_C.so").unlink()
    rotten = gradcase("lock", "--device", "cpu", cwd=checkout, env=env)
    assert (rotten.returncode, lock.exists()) == (3, False)
    assert "failed its smoke test" in rotten.stderr


def locked_versions(checkout, level, uses, torch):
    write_case(checkout / "cases", "partial", level=level, fix=f"{uses}\ny = y + x")
    where = ["--torch", torch, "--device", "cpu"]
    locking = gradcase("lock", "partial", *where, cwd=checkout)
    assert locking.returncode == 0, locking.stderr
    finished = gradcase("run", "partial", *where, "--json", cwd=checkout)
    assert finished.returncode == 0, finished.stdout
    (cell,) = cells_of(finished).values()
    assert (cell["repro"], cell["fix"]) == ("bug", "ok")
    return cell["details"]["fix"]["versions"]


@pytest.mark.weekly
def test_a_conda_package_without_a_build_gives_its_python_files(checkout):
    level = (
        'conda = ["detectron2==0.6"]\n# python_part = ["detectron2"]\n# python_part_needs = ["einops==0.4.1"]'
    )
    uses = "import einops, pathlib, importlib.util as u"
    uses += "\nfiles = pathlib.Path(u.find_spec('detectron2').origin).parent"
    uses += "\nassert (files / 'engine/train_loop.py').exists() and not list(files.rglob('*.so'))"
    assert locked_versions(checkout, level, uses, "1.10") == {"detectron2": "0.6 (Python part only)"}


def test_a_python_part_of_a_pure_conda_package_is_refused(checkout):
    level = 'conda = ["einops==0.4.1"]\n# python_part = ["einops"]'
    write_case(checkout / "cases", "pure", level=level)
    finished = gradcase("lock", "pure", "--torch", "2.2", "--device", "cpu", cwd=checkout)
    assert finished.returncode == 2
    assert "List it under `pypi`" in finished.stderr


@pytest.mark.weekly
@pytest.mark.parametrize(("torch", "version"), [("1.10", "0.9.0"), ("1.13", "0.9.0 (Python part only)")])
def test_a_wheel_is_taken_whole_only_on_a_python_that_it_fits(checkout, torch, version):
    level = 'pypi = ["torchaudio==0.9.0"]\n# python_part = ["torchaudio"]'
    assert locked_versions(checkout, level, "", torch) == {"torchaudio": version}


@pytest.mark.weekly
@pytest.mark.parametrize("registry", ["conda", "pypi"])
def test_a_python_part_of_a_version_that_does_not_exist_is_refused(checkout, registry):
    write_case(
        checkout / "cases", "typo", level=f'{registry} = ["einops==0.4.99"]\n# python_part = ["einops"]'
    )
    finished = gradcase("lock", "typo", "--torch", "1.10", "--device", "cpu", cwd=checkout)
    assert "It has no build for 1.10.2" in finished.stderr
    assert "even without compiled files" in next(checkout.glob("locks/overlays/einops-0.4.99*")).read_text()
