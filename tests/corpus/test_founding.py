"""The real cases, in the real libraries, on each side of the release that changed ReLU."""

import pytest
from support import FOUNDING, cells_of, gradcase
from support.sampling import first

pytestmark = pytest.mark.real

BROKEN_BY_RELU = [
    ("mmseg_fpn_iadd", "full"),
    ("mmseg_fpn_iadd", "minimal"),
    ("mmseg_upernet_iadd", "full"),
    ("mmseg_upernet_iadd", "minimal"),
    ("solov2_mask_head_iadd", "minimal"),
    ("threedetr_dropout", "full"),
    ("threedetr_dropout", "minimal"),
]


@pytest.fixture(scope="module")
def cells(founding_checkout):
    finished = gradcase("run", "--torch", "1.9,1.10", "--force", "--json", cwd=founding_checkout)
    assert finished.returncode == 0, finished.stderr
    return cells_of(finished)


def outcomes(cells, case, level):
    return [(cell["repro"], cell["fix"]) for cell in (cells[case, level, t] for t in ("1.9.1", "1.10.2"))]


@pytest.mark.parametrize(("case", "level"), BROKEN_BY_RELU)
def test_passes_on_1_9_and_fails_on_1_10(cells, case, level):
    assert outcomes(cells, case, level) == [("ok", "ok"), ("bug", "ok")]


def test_torchvision_changed_and_torch_did_not(cells):
    assert outcomes(cells, "torchvision_fasterrcnn_padding", "full") == [("bug", "ok"), ("ok", "ok")]
    assert outcomes(cells, "torchvision_fasterrcnn_padding", "minimal") == [("bug", "ok")] * 2


@pytest.mark.parametrize("level", ["full", "minimal"])
def test_the_hook_fails_on_both(cells, level):
    assert outcomes(cells, "effdet_bifpn_relu6_hook", level) == [("bug", "ok")] * 2


def test_detectron2s_python_part_answers_where_it_has_no_build(cells):
    assert outcomes(cells, "solov2_mask_head_iadd", "full") == [("ok", "ok"), ("bug", "ok")]
    repro = cells["solov2_mask_head_iadd", "full", "1.10.2"]["details"]["repro"]
    assert repro["versions"]["detectron2"] == "0.6 (Python part only)"
    assert "detectron2/engine/train_loop.py" in repro["traceback"]


@pytest.mark.weekly
def test_detectron2s_trainer_meets_the_bug(founding_checkout, tmp_path):
    words = ["solov2_mask_head_iadd", "--torch", "1.13", "--force", "--json", "--results", tmp_path]
    cell = cells_of(gradcase("run", *words, cwd=founding_checkout))["solov2_mask_head_iadd", "full", "1.13.1"]
    assert (cell["repro"], cell["fix"]) == ("bug", "ok")
    assert "detectron2/engine/train_loop.py" in cell["details"]["repro"]["traceback"]


def test_mmsegmentations_fix_is_its_next_release(cells):
    details = cells["mmseg_upernet_iadd", "full", "1.10.2"]["details"]
    assert [details[side]["versions"]["mmsegmentation"] for side in details] == ["0.19.0", "0.20.0"]
    assert details["fix"]["proof"] == "reference-run"


def test_the_writing_line_is_recorded_and_shown(cells, founding_checkout):
    write = cells["mmseg_upernet_iadd", "full", "1.10.2"]["lines"]["write"]
    assert (write["file"], write["line"]) == ("mmseg/models/decode_heads/uper_head.py", 104)
    shown = gradcase("show", "MMSEG_UPERNET_IADD", cwd=founding_checkout).stdout
    for expected in ("uper_head.py:104", "keeps its result", "is at version 1", "Fix: upgrade", "bug/ok"):
        assert expected in shown


def test_list_gives_ranges_from_the_cells_alone(cells, founding_checkout):
    listed = gradcase("list", cwd=founding_checkout).stdout
    assert "threedetr_dropout  [full: 1.10; minimal: 1.10]" in listed
    assert "torchvision_fasterrcnn_padding  [full: 1.9; minimal: 1.9–1.10]" in listed
    assert all(name in listed for name in FOUNDING)


def test_a_rerun_in_new_interpreters_changes_no_byte(cells, founding_checkout):
    def results():
        return {path.name: path.read_bytes() for path in (founding_checkout / "results").iterdir()}

    before = results()
    some = first(["mmseg_upernet_iadd", "threedetr_dropout", "effdet_bifpn_relu6_hook"], 1)
    assert gradcase("run", *some, "--torch", "1.10", "--no-fork", cwd=founding_checkout).returncode == 0
    assert results() == before
    assert b"/envs/" not in before["1.10.2-cpu.json"]
