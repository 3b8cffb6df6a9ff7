"""What `match` says with the real corpus."""

import json
import re
import subprocess

import pytest
from support import ROOT
from support.sample_corpus import traceback_of, version_error
from support.sample_pastes import BACKWARD, SITE, UNRELATED

from gradcase.cases.corpus import load_corpus
from gradcase.cases.reading import read_case
from gradcase.environments.pinned import pinned_python
from gradcase.matching.ranking import Matcher
from gradcase.results.files import read_folder

HOOK_ERROR = (
    "RuntimeError: Output 0 of BackwardHookFunctionBackward is a view and is being modified inplace. "
    "This view was created inside a custom Function (or because an input was returned as-is)"
)
NO_GRAD_ERROR = (
    "RuntimeError: A view was created in no_grad mode and is being modified inplace with grad mode enabled. "
    "This view is the output of a function that returns multiple views."
)
DETECTRON2_TRAINER = [(f"{SITE}/detectron2/engine/train_loop.py", "run_step", "losses.backward()"), *BACKWARD]
# Written in the shape of the founding reports: other people's files, on a GPU.
LIKE_THE_REPORTS = {
    "effdet_bifpn_relu6_hook": traceback_of(
        [(f"{SITE}/effdet/efficientdet.py", "forward", "x = self.cell(x)")], HOOK_ERROR
    ),
    "torchvision_fasterrcnn_padding": traceback_of(
        [(r"d:\py\torchvision\models\detection\transform.py", "batch_images", "...")], NO_GRAD_ERROR
    ),
    "solov2_mask_head_iadd": traceback_of(
        [("/home/me/AdelaiDet/tools/train_net.py", "main", "trainer.train()"), *DETECTRON2_TRAINER],
        version_error(shape="4, 128, 96, 96", version=3, kind="cuda.Float"),
    ),
    "threedetr_dropout": traceback_of(
        [("/home/me/3detr-main/engine.py", "train_one_epoch", "loss.backward()")],
        version_error(shape="128, 4, 256", kind="cuda.Float"),
    ),
    "mmseg_upernet_iadd": traceback_of(
        [("/srv/swin/mmseg/models/decode_heads/uper_head.py", "forward", "lateral_conv(inputs[i])")],
        version_error(shape="2, 512, 32, 32", kind="cuda.Half"),
    ),
    "mmseg_fpn_iadd": traceback_of(
        [("/srv/seg/mmseg/models/necks/fpn.py", "forward", "lateral_conv(inputs[i + self.start_level])")],
        version_error(shape="2, 256, 32, 32", kind="cuda.Float"),
    ),
}
# Their messages are those of another mechanism.
HIDDEN = {"timm_features_checkpoint"}
COPIED_LINE = read_case(ROOT / "cases/torchvision_fasterrcnn_padding.py").meta.full.write.source
MMSEG_TRAINER = [("/srv/swin/mmseg/apis/train.py", "train_segmentor", "runner.run(loaders)"), *BACKWARD]


def overwritten(tensor, found, expected):
    return (
        "RuntimeError: one of the variables needed for gradient computation has been modified by an inplace "
        f"operation: {tensor} is at version {found}; expected version {expected} instead."
    )


MECHANISMS = [
    (overwritten("[torch.cuda.FloatTensor [1, 512, 4, 4]]", 2, 1), "step-before-backward"),
    (
        overwritten("[CUDABFloat16Type [256, 1]], which is output 0 of TBackward0,", 9, 8),
        "step-before-backward",
    ),
    (overwritten("[torch.cuda.FloatTensor [2048]]", 4, 3), "ddp-buffer"),
    (overwritten("[torch.cuda.LongTensor [1, 77]]", 3, 2), "ddp-buffer"),
    (overwritten("[torch.cuda.LongTensor [32, 77]]", 1, 0), "saved-input"),
    (
        overwritten("[torch.FloatTensor [8, 16]], which is output 0 of AsStrided,", 30, 29),
        "step-before-backward",
    ),
    (
        overwritten("[torch.FloatTensor [16]], which is output 0 of SelectBackward,", 30, 29),
        "recurrent-state",
    ),
    (version_error("SoftmaxBackward0"), "saved-output"),
    (version_error("DivBackward0"), "saved-input"),
    ("RuntimeError: vmap: inplace arithmetic(self, *extra_args) is not possible", "func-transform"),
    (HOOK_ERROR, "hook"),
    (HOOK_ERROR.replace("BackwardHookFunction", "Gather"), "custom-function-view"),
    (NO_GRAD_ERROR, "multi-output-view"),
    (NO_GRAD_ERROR.partition(" This")[0], "no-grad-view"),
    ("RuntimeError: a leaf Variable that requires grad is being used in an in-place operation.", "leaf"),
]


@pytest.fixture(scope="module")
def cells():
    return [cell for file in read_folder(ROOT / "results") for cell in file.cells]


@pytest.fixture(scope="module")
def matcher(cells):
    return Matcher(load_corpus(ROOT / "cases"), cells)


def strong(answer):
    return sorted(match.case.name for match in answer.matches if match.evidence == "strong")


@pytest.mark.weekly
def test_no_recorded_traceback_is_strong_for_another_case(matcher, cells):
    """A user's traceback has no `cases/NAME.py` frame, which alone would settle it."""
    found = {(cell.case, cell.details["repro"].traceback) for cell in cells if cell.repro == "bug"}
    known = set()
    for name, traceback in filter(all, found):
        answer = matcher.answer(re.sub(r'  File "cases/.*\n(    .*\n)?', "", traceback))
        assert answer.matches, traceback
        assert strong(answer) in ([], [name]), traceback
        assert matcher.cases[name].meta.mechanism in answer.mechanisms or name in HIDDEN, traceback
        known.update(strong(answer))
    assert len(known) >= 20


@pytest.mark.parametrize("name", LIKE_THE_REPORTS)
def test_a_traceback_from_a_real_project_is_strong_for_its_case_alone(matcher, name):
    assert strong(matcher.answer(LIKE_THE_REPORTS[name])) == [name]


def test_the_last_line_of_pytests_long_traceback_is_a_frame(matcher):
    text = f">   {COPIED_LINE}\nE   {NO_GRAD_ERROR}\n\n{SITE}/torchvision/models/detection/transform.py:224: "
    assert strong(matcher.answer(text + "RuntimeError")) == ["torchvision_fasterrcnn_padding"]


@pytest.mark.parametrize(
    ("trainer", "version", "first"),
    [(MMSEG_TRAINER, 1, "mmseg_"), (DETECTRON2_TRAINER, 3, "solov2_")],
)
def test_a_frameworks_trainer_is_no_evidence_but_its_cases_come_first(matcher, trainer, version, first):
    answer = matcher.answer(traceback_of(trainer, version_error(version=version)))
    assert strong(answer) == []
    assert answer.matches[0].case.name.startswith(first)


@pytest.mark.parametrize("name", ["uper_head.py", r"decode_heads\uper_head.py:104", "`UPerHead`"])
@pytest.mark.parametrize("frames", [[], MMSEG_TRAINER])
def test_a_file_or_class_that_one_case_has_is_strong_evidence(matcher, name, frames):
    text = f"Training UperNet fails, I think in {name} somewhere.\n"
    assert strong(matcher.answer(text + traceback_of(frames, version_error()))) == ["mmseg_upernet_iadd"]
    assert strong(matcher.answer(text + traceback_of(frames, MECHANISMS[0][0]))) == []


@pytest.mark.parametrize(
    "words",
    ["fpn.py", "mine/uper_head.py", "decode_heads/uper_head.py:3: UserWarning: old", "self.rpn_head(x)"],
)
def test_a_name_that_others_have_is_no_evidence(matcher, words):
    assert strong(matcher.answer(f"{words}\n{version_error()}")) == []


@pytest.mark.parametrize(
    ("text", "first", "lacks"),
    [
        (version_error().partition("ward0")[0], "saved-output", ["versions"]),
        (version_error().partition("ward0")[0] + "...\nThanks", "saved-output", ["versions"]),
        ("AsStridedBackward0, is at version 2; expected version 1", "step-before-backward", ["tensor"]),
        ("output 0 of Relu, is at version 1; expected version 0", "saved-output", ["tensor"]),
        (version_error().partition(": [")[0], "saved-input", ["operator", "tensor", "versions"]),
        (HOOK_ERROR.partition(". This")[0], "hook", ["reason"]),
    ],
)
def test_a_cut_message_is_read_as_far_as_it_goes(matcher, text, first, lacks):
    answer = matcher.answer(text)
    assert (answer.mechanisms[0], answer.lacks) == (first, lacks)


@pytest.mark.parametrize(("message", "mechanism"), MECHANISMS[:9])
def test_no_cut_loses_the_mechanism_without_saying_what_is_missing(matcher, message, mechanism):
    ends = range(message.index("operation"), len(message), 3)
    for text in [*(message[:end] for end in ends), *(message[start:] for start in ends)]:
        answer = matcher.answer(text)
        assert answer.lacks or answer.mechanisms[:1] in ([], [mechanism]), text


@pytest.mark.real
def test_the_operators_that_save_their_result_are_those_of_torch(matcher):
    program = (
        "import torch, json; nodes = vars(torch._C._functions);"
        "print(json.dumps({n: dir(node) for n, node in nodes.items() if n[:-1].endswith('Backward')}))"
    )
    python, variables = pinned_python("2.13")
    slots = json.loads(subprocess.check_output([python, "-c", program], env=variables))
    results = {f"_saved_{name}" for name in ("result", "result0", "output", "values")}
    keepers = {name for name in slots if results & set(slots[name]) and name.count("Backward") == 1}

    def is_said(node):
        return matcher.answer(version_error(node)).mechanisms[0] == "saved-output"

    assert len(keepers) > 80
    assert sorted(node for node in keepers if not is_said(node)) == []
    assert not any(map(is_said, ["PowBackward0", "MaxBackward0", "LeakyReluBackward0", "MulBackward0"]))


@pytest.mark.parametrize(
    "text",
    [
        traceback_of(MMSEG_TRAINER, version_error("SigmoidBackward0")),
        traceback_of(
            [("/srv/mmseg/models/backbones/mine.py", "forward", "x = self.act(x)")], version_error()
        ),
        f"{SITE}/mmseg/utils/env.py:12: UserWarning: old\n{traceback_of(BACKWARD, version_error())}",
        traceback_of(
            [(f"{SITE}/transformers/trainer.py", "training_step", "loss.backward()")],
            version_error("AsStridedBackward0", "2, 4, 8"),
        ),
        traceback_of([(f"{SITE}/torchvision/models/resnet.py", "forward", "out += identity")], HOOK_ERROR),
        traceback_of([("/home/me/unet/train.py", "train", "loss.backward()")], version_error()),
        traceback_of([("/home/me/detr/util/misc.py", "nested", COPIED_LINE)], NO_GRAD_ERROR),
    ],
    ids=["other node", "other model", "no frame", "common node", "user's hook", "common folder", "copy"],
)
def test_a_library_or_a_line_is_not_enough(matcher, text):
    assert strong(matcher.answer(text)) == []


@pytest.mark.parametrize(("message", "mechanism"), MECHANISMS)
def test_the_message_alone_gives_a_mechanism_and_look_alikes_of_it(matcher, message, mechanism):
    answer = matcher.answer(traceback_of(BACKWARD, message))
    assert (answer.mechanisms[0], answer.is_known, answer.lacks) == (mechanism, False, [])
    assert 1 <= len(answer.matches) <= 3
    assert {match.case.meta.mechanism for match in answer.matches} <= set(answer.mechanisms)


@pytest.mark.parametrize("message", [version_error(), MECHANISMS[0][0], HOOK_ERROR])
def test_the_name_of_the_users_file_does_not_matter(matcher, message):
    def answer(stem):
        return matcher.answer(traceback_of([(f"/home/me/{stem}.py", "main", "loss.backward()")], message))

    stems = {*matcher.cases, *(case.meta.library for case in matcher.cases.values()), "my uper head"}
    assert [stem for stem in stems if answer(stem) != answer("train")] == []


def test_unrelated_errors_match_no_real_case(matcher):
    assert [text for text in UNRELATED if matcher.answer(text).matches] == []
