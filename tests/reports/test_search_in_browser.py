"""The page's search by error."""

import pytest
from hypothesis import HealthCheck, given, settings, strategies
from support import ROOT
from support.browsing import go_back, link_of, listed
from support.sample_pastes import PASTES, UNRELATED, mangled

from gradcase.cases.corpus import load_corpus
from gradcase.matching.ranking import Matcher
from gradcase.results.files import read_folder

pytestmark = pytest.mark.real

TEXT, NAME = PASTES["ipython"]
PASTE = """(text) => {
  const box = document.getElementById("error");
  box.value = text;
  box.dispatchEvent(new Event("input"));
  const listed = [...document.querySelectorAll("#matches > li")].map((item) => [
    item.dataset.case,
    item.dataset.evidence,
    [...item.querySelectorAll(".reason")].map((reason) => reason.textContent),
  ]);
  return [listed, [...document.querySelectorAll("#advice .tag")].map((tag) => tag.textContent)];
}"""


def test_a_visitor_gets_from_the_first_view_to_a_known_cases_fix(visit):
    page = visit()
    page.get_by_role("link", name="Did your training break?").click()
    page.get_by_label("Paste a traceback").fill(TEXT)
    assert listed(page, "#matches") == [NAME]
    assert "add out of place" in page.inner_text("#matches")


def test_weak_evidence_gets_the_mechanism_and_the_next_command(visit):
    page = visit("#view=search")
    page.evaluate(PASTE, PASTES["dimensions"][0])
    text = page.inner_text("#search")
    parts = ("No known case", "saved-output", "pip install", "gradcase explain", "only look alike")
    assert sorted(parts, key=text.index) == list(parts)


def test_no_link_carries_the_paste_and_back_keeps_it(visit):
    page = visit("#view=search")
    long_text = "step\n" * 5000 + TEXT
    page.evaluate(PASTE, long_text)
    page.locator("#matches a").click()
    assert link_of(page) == f"#view=search&case={NAME}"
    go_back(page)
    assert page.input_value("#error") == long_text


def test_a_link_with_an_error_still_opens_and_then_drops_it(visit):
    page = visit("#view=search&error=sealed+buffer+1+was+scribbled+on")
    assert (listed(page, "#matches"), link_of(page)) == (["hostile_text"], "#view=search")


def test_an_unrelated_or_cut_paste_says_so(visit):
    page = visit("#view=search")
    assert page.evaluate(PASTE, UNRELATED[0]) == [[], []]
    assert "no in-place error" in page.inner_text("#match-status")
    page.evaluate(PASTE, PASTES["library"][0].rpartition("\n")[0])
    assert "lacks its last line" in page.inner_text("#match-status")


def test_a_long_log_is_opened_from_its_file(visit, tmp_path):
    steps = "step 12: loss 0.25\r\n" * 200_000
    (tmp_path / "my log.txt").write_text(f"{steps}{TEXT}\n{steps}", encoding="utf-16")
    page = visit("#view=search")
    page.set_input_files("#log", tmp_path / "my log.txt")
    page.wait_for_selector(f"#matches [data-case={NAME}][data-evidence=strong]")


def test_the_page_answers_as_the_command_does_with_the_real_corpus(visit):
    page = visit("#view=search", folder=ROOT / "results")
    cells = [cell for file in read_folder(ROOT / "results") for cell in file.cells]
    matcher = Matcher(load_corpus(ROOT / "cases"), cells)
    recorded = {cell.details["repro"].traceback or "" for cell in cells if cell.repro == "bug"}
    unnamed = sorted(text.replace('"cases/', '"mine/') for text in recorded)
    texts = strategies.sampled_from([*(text for text, _ in PASTES.values()), *UNRELATED])
    named = strategies.sampled_from(["see uper_head.py ", "RPNHead ", "[rank0] retain_graph=True "])
    cut = strategies.builds(
        lambda text, start, end: text[-start:-end],
        strategies.sampled_from(unnamed),
        strategies.integers(150, 450),
        strategies.integers(1, 250),
    )
    piece = (
        named
        | cut
        | (texts | strategies.sampled_from(unnamed)).flatmap(mangled)
        | strategies.text(max_size=20)
    )

    @settings(
        max_examples=200, derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck
    )
    @given(strategies.lists(piece, min_size=1, max_size=2).map("".join))
    def answers_alike(text):
        matches, guesses, _ = answer = matcher.answer(text)
        expected = [[match.case.name, match.evidence, match.reasons] for match in matches]
        assert page.evaluate(PASTE, text) == [expected, [g.mechanism for g in guesses if not answer.is_known]]

    answers_alike()
