"""The real corpus and its committed results."""

import re
import shutil

import pytest
from support import ROOT
from support.sample_corpus import traceback_of, version_error
from support.sample_pastes import BACKWARD, SITE, UNRELATED

from gradcase.base.workspace import Workspace
from gradcase.cases.corpus import load_corpus
from gradcase.environments.locks.folder import LockFolder
from gradcase.matching.ranking import Matcher
from gradcase.reports.publish import write_reports
from gradcase.results.files import read_folder
from gradcase.results.matrix import load_matrix

HOOK_ERROR = (
    "RuntimeError: Output 0 of BackwardHookFunctionBackward is a view and is being modified inplace. "
    "This view was created inside a custom Function (or because an input was returned as-is)"
)
NO_GRAD_ERROR = (
    "RuntimeError: A view was created in no_grad mode and is being modified inplace with grad mode enabled. "
    "This view is the output of a function that returns multiple views."
)
# Written in the shape of the founding reports: other people's files, on a GPU.
LIKE_THE_REPORTS = {
    "effdet_bifpn_relu6_hook": traceback_of(
        [(f"{SITE}/effdet/efficientdet.py", "forward", "x = self.cell(x)")], HOOK_ERROR
    ),
    "torchvision_fasterrcnn_padding": traceback_of(
        [(r"d:\py\torchvision\models\detection\transform.py", "batch_images", "...")], NO_GRAD_ERROR
    ),
    "solov2_mask_head_iadd": traceback_of(
        [(f"{SITE}/detectron2/engine/train_loop.py", "run_step", "losses.backward()"), *BACKWARD],
        version_error(shape="4, 128, 96, 96", version=3, kind="cuda.Float"),
    ),
    "threedetr_dropout": version_error(shape="128, 4, 256", kind="cuda.Float"),
    "mmseg_upernet_iadd": traceback_of(
        [("/srv/swin/mmseg/models/decode_heads/uper_head.py", "forward", "lateral_conv(inputs[i])")],
        version_error(shape="2, 512, 32, 32", kind="cuda.Half"),
    ),
    "mmseg_fpn_iadd": traceback_of(
        [("/srv/seg/mmseg/models/necks/fpn.py", "forward", "lateral_conv(inputs[i + self.start_level])")],
        version_error(shape="2, 256, 32, 32", kind="cuda.Float"),
    ),
}


@pytest.fixture(scope="module")
def cells():
    return [cell for file in read_folder(ROOT / "results") for cell in file.cells]


@pytest.fixture(scope="module")
def matcher(cells):
    return Matcher(load_corpus(ROOT / "cases"), cells)


@pytest.fixture(scope="module")
def failures(cells):
    found = {(cell.case, cell.details["repro"].traceback) for cell in cells if cell.repro == "bug"}
    raised = sorted((name, traceback) for name, traceback in found if traceback)
    assert raised, "results/ holds no recorded traceback"
    return raised


def names(matches):
    return [match.case.name for match in matches]


def test_the_committed_reports_are_what_the_committed_results_generate(tmp_path):
    shutil.copy(ROOT / "README.md", tmp_path)
    (tmp_path / "locks").symlink_to(ROOT / "locks")
    matrix = load_matrix(load_corpus(ROOT / "cases"), ROOT / "results", LockFolder(ROOT / "locks"))
    write_reports(matrix, tmp_path / "results", Workspace(tmp_path, is_checkout=True))
    made = ["README.md", *(f"results/{path.name}" for path in (tmp_path / "results").iterdir())]
    outdated = [name for name in made if (tmp_path / name).read_bytes() != (ROOT / name).read_bytes()]
    assert outdated == [], "run `gradcase report` and commit what it writes"


def test_without_its_own_files_frames_a_case_is_listed_and_none_of_another_library_beats_it(
    matcher, failures
):
    """A user's traceback has no `cases/NAME.py` frame, which alone would put the case first."""
    through_a_library = set()
    for name, traceback in failures:
        text = re.sub(r'  File "cases/.*\n(    .*\n)?', "", traceback)
        ranked = matcher.rank(text)
        assert name in names(ranked)
        if re.search(r'File "(?!torch/)', text):
            through_a_library.add(name)
            assert ranked[0].case.meta.library == matcher.cases[name].meta.library, text
    assert len(through_a_library) >= 10


@pytest.mark.parametrize("name", LIKE_THE_REPORTS)
def test_a_traceback_from_a_real_project_finds_its_case(matcher, name):
    assert names(matcher.rank(LIKE_THE_REPORTS[name]))[0] == name


def test_unrelated_errors_match_no_real_case(matcher):
    assert [text for text in UNRELATED if matcher.rank(text)] == []
