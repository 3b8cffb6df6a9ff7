"""Libraries that are installed without their compiled files."""

import msgspec
import pytest
from support import ROOT, write_case

from gradcase.base import storage
from gradcase.base.errors import InputError
from gradcase.cases.reading import read_case
from gradcase.environments.local.backend import libraries_name, prefix_name
from gradcase.environments.local.python_parts import copy_python_files
from gradcase.environments.locks.folder import LockFolder
from gradcase.environments.locks.schema import Overlay
from gradcase.environments.plan import plan_cell
from gradcase.guest.worker import provenance

LOCKS = LockFolder(ROOT / "locks")


def solov2_overlay(torch, device):
    case = read_case(ROOT / "cases/solov2_mask_head_iadd.py")
    return plan_cell(case, "full", LOCKS.column(torch, device), LOCKS).overlays["repro"]


@pytest.mark.parametrize(
    ("level", "complaint"),
    [
        ('pypi = ["einops==0.4.1"]\n# python_part = ["timm"]', "python_part: 'timm' must be the bare name"),
        ('pypi = ["einops==0.4.1"]\n# python_part = ["einops==0.4.1"]', "must be the bare name"),
        ('pypi = ["einops==0.4.1"]\n# python_part_needs = ["six"]', "has no effect without `python_part`"),
        ('pypi = ["six"]\n# python_part = ["six"]\n# python_part_needs = ["torch"]', "comes from the column"),
    ],
)
def test_a_mistaken_key_is_refused(tmp_path, level, complaint):
    with pytest.raises(InputError, match=complaint):
        read_case(write_case(tmp_path, "mistaken", level=level))


def test_compiled_files_are_left_out_and_the_version_says_so(tmp_path, monkeypatch):
    build, folder = tmp_path / "build", tmp_path / "libraries"
    for name in ("fast/__init__.py", "fast/config.yaml", "fast/_C.cpython-312.so", "fast/lib/libfast.so.1"):
        (build / name).parent.mkdir(parents=True, exist_ok=True)
        (build / name).touch()
    (build / "fast-1.0.dist-info").mkdir()
    (build / "fast-1.0.dist-info/METADATA").write_text("Name: fast\nVersion: 1.0\n")
    copy_python_files(build, folder)
    assert {path.name for path in folder.glob("fast/**/*.*")} == {"__init__.py", "config.yaml"}
    monkeypatch.syspath_prepend(build)
    assert provenance.versions(["fast"]) == {"fast": "1.0"}
    monkeypatch.syspath_prepend(folder)
    assert provenance.versions(["fast"]) == {"fast": "1.0 (Python part only)"}


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_solov2_has_detectron2_on_every_column(device):
    for torch in LOCKS.columns().columns:
        overlay = solov2_overlay(torch, device)
        assert [p.name for p in (*overlay.conda, *overlay.conda_python_parts)].count("detectron2") == 1
        assert "detectron2" not in [package.name for package in overlay.pypi], "PyPI's are not the makers'"


def test_the_real_build_comes_first_and_a_python_part_needs_no_prefix():
    assert not solov2_overlay("1.13.1", "cpu").conda_python_parts
    column, overlay = LOCKS.column("1.10.2", "cpu"), solov2_overlay("1.10.2", "cpu")
    assert prefix_name(column, overlay) == prefix_name(column)
    assert libraries_name(overlay) != libraries_name(msgspec.structs.replace(overlay, conda_python_parts=()))


def test_an_overlay_without_python_parts_keeps_its_folder():
    overlay = Overlay("3.8", pypi=solov2_overlay("1.10.2", "cpu").pypi)
    assert libraries_name(overlay) == f"libraries-{storage.digest('3.8', overlay.pypi, ())[:12]}"
