"""The tracer on real torch: the exact lines, no false findings, and a run that is unchanged.

GRADCASE_TEST_TORCH=1.12,2.16 runs these on other releases.
"""

import os
import re
import shutil
import subprocess

import pytest
from support import missing
from support.renaming import renamed
from support.sampling import first, is_weekly
from support.scenarios import PROGRAMS, results_of, scenarios

from gradcase.environments.pinned import pinned_python

pytestmark = pytest.mark.real

RELEASES = os.environ.get("GRADCASE_TEST_TORCH", ",".join(first(["1.9", "2.13", "1.10", "1.13"], 2))).split(
    ","
)
WITH_HOOKS = [release for release in RELEASES if release not in ("1.7", "1.8", "1.9")]
LATEST = WITH_HOOKS if "GRADCASE_TEST_TORCH" in os.environ else first(WITH_HOOKS, 1)
FAULTY = scenarios("saved_then_written.py", WITH_HOOKS) + scenarios("refused_writes.py", RELEASES)
FAULTY += scenarios("spoilt_values.py", LATEST) + scenarios("written_late.py", WITH_HOOKS)
FAULTY += scenarios("read_afterwards.py", LATEST)
WITHOUT_HOOKS = scenarios("written_without_hooks.py", sorted({*RELEASES} - {*WITH_HOOKS}))
FAULTY += [scenario for scenario in WITHOUT_HOOKS if scenario.writes]
UNDECIDED = [scenario for scenario in WITHOUT_HOOKS if not scenario.writes]
CORRECT = scenarios("correct_training.py", LATEST)
CORRECT += scenarios("trainers.py", {"2.13"} & {*RELEASES}) if is_weekly() else []
CORRECT += scenarios("intended_aliases.py", LATEST) + scenarios("intended_writes.py", WITH_HOOKS)

REWRITE = r"out of place: \S+ |inplace=False on \S|Compute a new tensor|Clone the tensor where it is saved"
# What the advice must say, where a program's comment does not.
ADVICE = {
    **dict.fromkeys(["saved-output", "saved-input"], REWRITE),
    "step-before-backward": "after the last backward",
    "recurrent-state": "Detach the carried state",
    "ddp-buffer": "broadcast_buffers=False",
    "aliasing": f"Write to a copy|{REWRITE}",
    "leaf": r"under torch\.no_grad",
    "multi-output-view": "by indexing|view again",
    "no-grad-view": "same grad mode|view again",
    "custom-function-view": "clone from the custom Function",
    "hook": "register_hook",
    "overlapping-memory": "memory of its own",
    "inference-tensor": "outside inference mode",
    "func-transform": "as an argument",
    "lost-write": "with one index",
    "dtype": "convert the operand",
}


def assert_unchanged(scenario):
    for aspect, plain in scenario.result["plain"].items():
        assert scenario.result["traced"][aspect] == plain
    assert "tracer failed" not in " ".join(scenario.result["unseen"])


@pytest.mark.parametrize("scenario", FAULTY, ids=str)
def test_names_each_write_once(scenario):
    findings = scenario.result["findings"] + scenario.result["warnings"]
    assert all(finding["write"] for finding in findings), findings
    findings.sort(key=lambda finding: finding["write"]["line"])
    found = [(each["write"]["line"], each["silent"], each["mechanism"]) for each in findings]
    assert found == [write[:3] for write in scenario.writes], scenario.result["traced"]["error"]
    for finding, write in zip(findings, scenario.writes):
        assert finding["write"]["file"] == str(PROGRAMS / scenario.program)
        assert re.search(
            re.escape(write.advice) if write.advice else ADVICE[write.mechanism], finding["advice"]
        )
        assert (finding in scenario.result["warnings"]) == write.is_warning
        assert not re.search(r"\w\.data", finding["advice"])
        assert {field: (finding[field] or {}).get("line") for field in scenario.lines} == scenario.lines
    assert_unchanged(scenario)


@pytest.mark.parametrize("scenario", UNDECIDED, ids=str)
def test_names_no_write_rather_than_a_wrong_one(scenario):
    (finding,) = scenario.result["findings"]
    assert "is at version" in finding["error"]
    assert finding["write"] is None
    assert_unchanged(scenario)


@pytest.mark.parametrize("links_to_torch", first([True, False], 1))
@pytest.mark.parametrize("release", sorted({*RELEASES} - {*WITH_HOOKS}))
def test_below_1_10_no_line_is_named_beside_an_extension(release, links_to_torch, tmp_path):
    if not shutil.which("g++"):
        missing("g++")
    (c10,) = (
        pinned_python(release).executable.parents[1].glob("lib/python3.?/site-packages/torch/lib/libc10.so")
    )
    library, program = tmp_path / "kernels.so", tmp_path / "written_without_hooks.py"
    linked = ["-Wl,--no-as-needed", c10] * links_to_torch
    subprocess.run(["g++", "-shared", "-o", library, *linked, "-x", "c++", os.devnull], check=True)
    program.write_text(f"{(PROGRAMS / program.name).read_text()}torch.ops.load_library({str(library)!r})\n")
    (result,) = results_of(program, release, ["among_harmless_twins"]).values()
    assert [finding["write"] is None for finding in result["findings"]] == [links_to_torch]


@pytest.mark.parametrize("scenario", CORRECT, ids=str)
def test_leaves_correct_programs_alone(scenario):
    assert scenario.result["plain"]["error"] is None
    assert_unchanged(scenario)
    assert scenario.result["findings"] + scenario.result["warnings"] == []


@pytest.mark.parametrize(
    "program", first(sorted({each.program for each in FAULTY + CORRECT} - {"trainers.py"})[::-1], 2)
)
def test_no_name_decides_anything(program, tmp_path):
    """On the oldest release that the program is for, which is the quickest."""
    release = next(each.release for each in FAULTY + CORRECT if each.program == program)
    (tmp_path / program).write_text(renamed((PROGRAMS / program).read_text()))
    results = results_of(tmp_path / program, release)

    def essence(result):
        findings = result["findings"] + result["warnings"]
        lines = [(each["write"] and each["write"]["line"], each["mechanism"]) for each in findings]
        return bool(result["plain"]["error"]), result["plain"]["values"], len(result["warnings"]), lines

    for scenario in scenarios(program, [release]):
        assert essence(results[scenario.name]) == essence(scenario.result), scenario


@pytest.mark.parametrize(
    "program", first(["saved_then_written.py", "read_afterwards.py", "correct_training.py"], 1)
)
def test_a_backward_pass_on_autograds_own_thread_gives_the_same_findings(program):
    """As on a GPU. Only Python code that runs within backward can tell the difference."""
    source = (PROGRAMS / program).read_text()
    chosen = [
        each
        for each in scenarios(program, {"2.13"} & {*RELEASES})
        if re.search(
            "Function|checkpoint|hook", re.search(rf"def {each.name}\(.*?(\n\n\n|\Z)", source, re.DOTALL)[0]
        )
    ]

    def essence(result):
        found = result["findings"] + result["warnings"]
        return result["backward_passes"], [
            (each["write"], each["saved"], each["mechanism"]) for each in found
        ]

    results = results_of(PROGRAMS / program, "2.13", [each.name for each in chosen], ON_AUTOGRADS_THREAD="1")
    for scenario in chosen:
        assert essence(results[scenario.name]) == essence(scenario.result), scenario
