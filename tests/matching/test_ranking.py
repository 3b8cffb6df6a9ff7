import pytest
from hypothesis import given, settings, strategies
from support.sample_corpus import version_error
from support.sample_pastes import PASTES, UNRELATED, mangled

from gradcase.matching.pasted import MAX_LENGTH, Paste
from gradcase.matching.ranking import Matcher, corpus_matcher


@pytest.fixture(scope="module")
def matcher(published):
    return Matcher(published.cases(), published.cells())


def names(matches):
    return [match.case.name for match in matches]


@pytest.mark.parametrize("kind", PASTES)
def test_the_right_case_wins_outright(matcher, kind):
    text, name = PASTES[kind]
    best, *others = matcher.rank(text)
    assert best.case.name == name
    assert all(other.score < best.score for other in others)


@pytest.mark.parametrize("kind", PASTES)
@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(data=strategies.data())
def test_mangling_keeps_the_right_case_first(matcher, kind, data):
    text, name = PASTES[kind]
    assert names(matcher.rank(data.draw(mangled(text))))[:1] == [name]


@pytest.mark.parametrize("text", UNRELATED)
def test_an_unrelated_error_matches_nothing(matcher, text):
    assert matcher.rank(text) == []


def test_the_reasons_name_what_was_found(matcher):
    assert matcher.rank(PASTES["library"][0])[0].reasons == [
        "error: a saved tensor was overwritten",
        "operator: Relu",
        "versions: 1 where 0 was expected",
        "tensor: 4-dimensional",
        "library: segkit",
    ]
    assert "frames: detection/transform.py, batch_images" in matcher.rank(PASTES["ipython"][0])[0].reasons


def test_an_operator_is_not_matched_by_part_of_its_name(matcher):
    for node in ("LeakyReluBackward0", "Relu6Backward0"):
        assert "operator: Relu" not in matcher.rank(version_error(node))[0].reasons


def test_words_match_whole():
    assert Paste("site-packages/shap/deep.py").has_words("shap")
    assert Paste("decode_heads/uper_head.py").has_words("uperhead")
    assert not Paste("x.reshape(shape)").has_words("shap")


def test_a_case_that_was_never_run_is_found_by_its_signature(sample):
    sample.add(
        "tanh_case", full="", error="-", match=r"output 0 of Tanh\w*, is at version 1; expected version 0"
    )
    sample.add(
        "relu_case", full="", error="-", match="output 0 of Relu.* is at version 1; expected version 0"
    )
    sample.add("odd_case", full="", error="-", match=r"(?i)the \w+ arena was recycled early")
    matcher = Matcher(sample.cases(), [])
    assert names(matcher.rank(version_error("TanhBackward0"))) == ["tanh_case", "relu_case"]
    assert names(matcher.rank("RuntimeError: The small arena was recycled early")) == ["odd_case"]


def test_the_end_of_an_oversized_log_is_read(matcher):
    text, name = PASTES["version count"]
    assert names(matcher.rank("step done\n" * (MAX_LENGTH // 5) + text))[0] == name


def test_the_corpus_matcher_reads_the_checkout(published, monkeypatch):
    monkeypatch.chdir(published.root)
    assert corpus_matcher().rank(PASTES["ipython"][0])[0].case.name == "padding_rows"
    assert corpus_matcher().rank(UNRELATED[0]) == []
