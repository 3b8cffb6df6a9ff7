"""`gradcase ranges`, on small libraries from PyPI."""

import json
import re
import shutil
import subprocess

import pytest
from support import ROOT, gradcase

from gradcase.base.workspace import cache_directory
from gradcase.cases.schema import Edit
from gradcase.environments.pinned import pinned_python
from gradcase.jobs.ranges.patched_copy import DoesNotApply, write_patched_copy


def with_case(checkout, name):
    pinned_python("1.10")
    columns = checkout / "locks" / "columns.toml"
    columns.write_text(re.sub("for_libraries = .*", 'for_libraries = ["1.10"]', columns.read_text()))
    return checkout / shutil.copy(ROOT / "cases" / f"{name}.py", checkout / "cases")


@pytest.mark.real
def test_it_measures_resumes_and_cleans_up(checkout):
    case = with_case(checkout, "flamingo_masked_fill")
    file = checkout / "results" / "libraries" / "flamingo-pytorch.json"
    assert gradcase("ranges", cwd=checkout).returncode == 0
    whole = file.read_text()
    recorded = json.loads(whole)
    probes = recorded["cases"][case.stem]["releases"]
    assert [probes[version]["state"] for version in ("0.0.1", "0.1.1", "0.1.2")] == ["absent", "bug", "ok"]
    environment = recorded["environments"][probes["0.1.1"]["environment"]]
    assert environment["torch"] == "1.10.2" and "flamingo-pytorch==0.1.1" in environment["packages"]
    assert not list(cache_directory().glob("gradcase-*"))

    del probes["0.1.2"]
    file.write_text(json.dumps(recorded))
    case.write_text(case.read_text().replace('"""', '"""Reworded. ', 1))
    assert "Measured 1 release of flamingo-pytorch" in gradcase("ranges", cwd=checkout).stderr
    assert file.read_text() == whole


@pytest.mark.weekly
@pytest.mark.real
def test_a_patch_is_proven_on_a_copy_and_a_false_one_is_refused(checkout):
    case = with_case(checkout, "freia_coupling_scale")
    assert "advice is not proven" in gradcase("show", case.stem, cwd=checkout).stdout
    assert gradcase("ranges", cwd=checkout).returncode == 0
    shown = gradcase("show", case.stem, cwd=checkout).stdout
    assert "proven on a copy of freia 0.2" in shown and "\n+        a = a * 0.1\n" in shown
    case.write_text(case.read_text().replace('new = "a = a * 0.1"', 'new = "a = a.detach() * 0.1"'))
    refused = gradcase("ranges", cwd=checkout)
    assert (refused.returncode, "the patched copy is wrong" in refused.stderr) == (1, True)
    assert "advice fails on freia 0.2" in gradcase("show", case.stem, cwd=checkout).stdout


def test_a_patched_copy_leaves_the_library_alone_and_its_diff_applies(tmp_path):
    library = tmp_path / "site"
    files = {"lib/a/one.py": "x = 1\nx += 1\ny = x\n", "lib/b/two.py": "z = 0\nz *= 2"}
    for name, text in files.items():
        (library / name).parent.mkdir(parents=True)
        (library / name).write_text(text)
    edits = [Edit("lib/a/one.py", "x += 1", "x = x + 1"), Edit("lib/b/two.py", "z *= 2", "z = z * 2")]
    diff = write_patched_copy(library, edits, tmp_path / "copy")
    assert {name: (library / name).read_text() for name in files} == files
    with pytest.raises(DoesNotApply, match="3 times"):
        write_patched_copy(library, [Edit("lib/a/one.py", "x", "w")], tmp_path / "other")
    subprocess.run(["git", "apply"], input=diff, text=True, cwd=library, check=True)
    assert all((library / name).read_text() == (tmp_path / "copy" / name).read_text() for name in files)
