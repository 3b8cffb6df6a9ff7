"""Results files, and the local cache of cells."""

import json
import shutil

import pytest
from support import gradcase, write_case

RUN = ["run", "--torch", "1.10", "--json"]


def reused(finished):
    assert finished.returncode == 0, finished.stderr
    return json.loads(finished.stdout)["reused"]


@pytest.mark.real
def test_only_what_changed_runs_again_and_the_rest_is_kept(checkout, tmp_path):
    case = write_case(checkout / "cases", "edited")
    assert reused(gradcase(*RUN, cwd=checkout)) == 0
    assert reused(gradcase(*RUN, cwd=checkout)) == 3
    case.write_text(case.read_text().replace("randn(8)", "randn(9)"))
    assert "edited  [full: 1.10] (stale)" in gradcase("list", cwd=checkout).stdout
    assert reused(gradcase(*RUN, cwd=checkout)) == 2
    assert reused(gradcase(*RUN, "edited", "--force", cwd=checkout)) == 0
    recorded = json.loads((checkout / "results/1.10.2-cpu.json").read_text())
    assert [cell["case"] for cell in recorded["cells"]] == [
        "edited",
        "threedetr_dropout",
        "threedetr_dropout",
    ]
    assert recorded["provenance"]["torch"].startswith("1.10.2")
    assert "stale" not in gradcase("list", cwd=checkout).stdout

    clone = shutil.copytree(checkout, tmp_path / "clone")
    assert reused(gradcase(*RUN, cwd=clone)) == 0

    lock = checkout / "locks/cpu/1.10.2.json"
    lock.write_text(lock.read_text().replace('"sha256": "', '"sha256": "00', 1))
    assert gradcase("list", cwd=checkout).stdout.count("(stale)") == 2


@pytest.mark.real
def test_a_case_outside_the_corpus_is_recorded_only_when_asked(checkout, tmp_path):
    case = write_case(tmp_path / "my cases", "outside")
    assert gradcase(*RUN, case, cwd=checkout).returncode == 0
    assert not (checkout / "results").exists()
    assert gradcase(*RUN, case, "--results", tmp_path / "mine", cwd=checkout).returncode == 0
    assert "outside" in (tmp_path / "mine/README.md").read_text()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b'{"format": 1, "torch": "1.1', "cut short"),
        (b"", "cut short"),
        (b'{"format": 1, "cells": 3}', "damaged"),
        (b'{\n<<<<<<< HEAD\n "format": 1\n=======\n>>>>>>> theirs\n}', "merge-conflict"),
        (b'{"format": 2, "shape": "new"}', "Upgrade gradcase"),
        ('{"format": 1}'.encode("utf-16"), "not UTF-8"),
    ],
)
@pytest.mark.parametrize("words", [RUN, ["report"], ["list"]])
def test_a_bad_results_file_is_named_and_never_overwritten(checkout, content, cause, words):
    path = checkout / "results/1.10.2-cpu.json"
    path.parent.mkdir()
    path.write_bytes(content)
    finished = gradcase(*words, cwd=checkout)
    assert finished.returncode == 2
    assert path.name in finished.stderr
    assert cause in finished.stderr
    assert path.read_bytes() == content
