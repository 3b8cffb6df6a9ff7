import json

import pytest
from support import gradcase
from support.sample_pastes import PASTES, UNRELATED

from gradcase.matching.pasted import MAX_LENGTH

TEXT, NAME = PASTES["library"]


def test_a_piped_error_gets_its_cases_with_reason_and_fix(published):
    finished = gradcase("match", cwd=published.root, input=TEXT)
    assert finished.returncode == 0
    assert finished.stdout.startswith(f"1. {NAME}\n")
    for part in (
        "library: segkit",
        "Fix: add out of place",
        "https://example.org/segkit/1",
        "no public report",
    ):
        assert part in finished.stdout


@pytest.mark.parametrize("encoding", ["utf-8-sig", "cp1252", "utf-16"])
def test_a_file_saved_on_windows_reads_like_a_clean_one(published, tmp_path, encoding):
    path = tmp_path / "my error.txt"
    path.write_bytes(f"Époque 3\n{TEXT}".replace("\n", "\r\n").encode(encoding))
    document = json.loads(gradcase("match", path, "--json", cwd=published.root).stdout)
    assert document["format"] == 1
    assert document["matches"][0]["case"] == NAME
    assert "library: segkit" in document["matches"][0]["why"]


def test_no_match_exits_with_one(published):
    finished = gradcase("match", cwd=published.root, input=UNRELATED[0])
    assert (finished.returncode, finished.stdout[:8]) == (1, "No match")
    finished = gradcase("match", "--json", cwd=published.root, input=UNRELATED[0])
    assert (finished.returncode, json.loads(finished.stdout)["matches"]) == (1, [])


@pytest.mark.parametrize(
    ("words", "piped", "cause"),
    [
        ([], " \n", "is empty"),
        ([], "x" * (MAX_LENGTH + 1), "over the limit of 1 MB"),
        (["absent.log"], "", "no file at absent.log"),
        (["cases"], "", "no file at cases"),
        ([TEXT.replace("/", "")], "", "pipe the text"),
    ],
    ids=["empty", "oversized", "absent", "folder", "text in place of a file"],
)
def test_bad_input_is_refused_with_its_cause(published, words, piped, cause):
    finished = gradcase("match", *words, cwd=published.root, input=piped)
    assert (finished.returncode, finished.stdout) == (2, "")
    assert cause in finished.stderr
