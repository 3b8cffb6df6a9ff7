"""`gradcase fix` on faulty scripts: each patched one must print what an independent solution prints."""

import json
import os

import pytest
from support import gradcase
from support.faulty_scripts import SCRIPTS, printed_numbers
from support.sampling import first

pytestmark = pytest.mark.real

RELEASE = os.environ.get("GRADCASE_TEST_TORCH", "1.10")
ALSO = (
    []
    if "GRADCASE_TEST_TORCH" in os.environ
    else [("gan", "2.13"), ("carried_lstm_state", "2.13"), ("normalised_in_place", "1.9")]
)


@pytest.mark.parametrize(("name", "release"), first([*((name, RELEASE) for name in SCRIPTS), *ALSO], 2))
def test_a_script(tmp_path, name, release):
    script, path = SCRIPTS[name], tmp_path / "train.py"
    path.write_text(script.faulty)
    is_a_choice = script.outcome not in ("verified", "unverified", "clean")
    choosing = ["--choose", script.outcome] * is_a_choice
    finished = gradcase("fix", "--torch", release, "--write", "--json", *choosing, "train.py", cwd=tmp_path)
    print(finished.stderr)
    answer = json.loads(finished.stdout)
    outcome = (
        "unverified" if script.outcome == "workaround" else "verified" if is_a_choice else script.outcome
    )
    assert answer["outcome"] == outcome
    assert finished.returncode == (script.outcome == "unverified")
    assert (answer["diff"] is None) == (script.outcome == "clean")
    if script.outcome != "unverified":
        assert (script.outcome in [each["name"] for each in answer["choices"]]) == is_a_choice
    if script.outcome in ("unverified", "clean"):
        assert path.read_text() == script.faulty
        return
    (tmp_path / "right.py").write_text(script.right)
    right = printed_numbers(tmp_path / "right.py", release)
    assert right
    assert printed_numbers(path, release) == pytest.approx(right, abs=2e-4)
    assert release == "1.9" or answer["cost"]["peak_bytes"]["after"] > 0
