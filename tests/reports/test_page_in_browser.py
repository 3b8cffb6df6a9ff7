import pytest
from hypothesis import HealthCheck, given, settings, strategies
from msgspec.structs import replace
from support.sample_corpus import HOSTILE
from support.sample_pastes import PASTES, UNRELATED, mangled

from gradcase.environments.locks.folder import LockFolder
from gradcase.matching.pasted import MAX_LENGTH
from gradcase.matching.ranking import Matcher
from gradcase.reports.publish import write_reports
from gradcase.results.matrix import Matrix

pytestmark = pytest.mark.real

PASTE = """(text) => {
  const box = document.getElementById("error");
  box.value = text;
  box.dispatchEvent(new Event("input"));
  return [...document.querySelectorAll("#matches > li")].map((item) => [
    item.dataset.case, [...item.querySelectorAll(".reason")].map((reason) => reason.textContent),
  ]);
}"""


def listed(page, within="#grid"):
    items = page.locator(f"{within} [data-case]")
    return items.evaluate_all("items => items.map(item => item.dataset.case)")


def cells(page, name):
    return page.locator(f"#grid [data-case={name}] .cell")


def labels(page, name):
    return cells(page, name).evaluate_all("cells => cells.map(cell => cell.ariaLabel)")


def focused(page):
    return page.evaluate("document.activeElement.ariaLabel ?? document.activeElement.textContent")


def reopened(visit, page):
    return visit("#" + page.url.partition("#")[2])


def test_cells_give_both_verdicts_in_words_and_signs(visit):
    page = visit()
    assert labels(page, "pyramid_iadd")[:4] == [
        "torch 1.9.1: repro ok, fix ok",
        "torch 1.10.2: repro bug, fix ok, breaks here",
        "torch 2.5.1: repro bug, fix ok",
        "torch 2.13.0: repro n/a, fix n/a",
    ]
    assert labels(page, "mask_sum")[0] == "torch 1.9.1: repro not-run, fix not-run"
    assert all(label.endswith("stale") for label in labels(page, "quiet_alias"))
    assert labels(page, "hostile_text")[0].endswith("fix error, not as declared")
    assert cells(page, "pyramid_iadd").all_text_contents()[:4] == ["✓✓", "✕✓", "✕✓", "–"]
    assert cells(page, "hostile_text").first.text_content() == "✕!"


def test_the_gpu_view_shows_every_cell_as_not_run(visit):
    page = visit()
    page.get_by_label("Device").select_option("GPU")
    assert page.locator("#grid .cell").count() == page.locator("#grid .cell.not-run").count() == 32
    assert "Nothing has been run on a GPU" in page.inner_text("#notice")
    cells(page, "pyramid_iadd").nth(1).click()
    assert "Not run" in reopened(visit, page).inner_text("#panel")


def test_an_own_interpreter_has_a_column_only_on_its_device(visit, sample):
    sample.add_own_gpu_cell(sample.add("a_case", full="ok bug bug bug"))
    write_reports(sample.matrix(), sample.results, sample.workspace)
    page = visit(folder=sample.results)
    assert not [label for label in labels(page, "a_case") if "own" in label]
    page.get_by_label("Device").select_option("GPU")
    assert labels(page, "a_case")[3] == "torch 2.5.1+cu124 (own): repro bug, fix ok"
    assert page.locator("#grid .head > *").evaluate_all(
        "all => all.every(h => h.scrollWidth <= h.clientWidth)"
    )
    assert "No pinned release has been run on a GPU" in page.inner_text("#notice")
    cells(page, "a_case").nth(3).click()
    assert "NVIDIA H100" in page.inner_text("#panel")
    page = visit("#view=compare", folder=sample.results)
    assert page.locator("[name=from] option").count() == 4
    page.get_by_label("Device").select_option("GPU")
    assert page.input_value("[name=to]") == "2.5.1+cu124 (own)"


def test_filters_combine_and_their_link_restores_them(visit):
    page = visit()
    page.get_by_label("Only cases that change").check()
    assert listed(page) == ["encoder_dropout", "padding_rows", "pyramid_iadd"]
    page.get_by_label("Mechanism").select_option("saved-output")
    assert listed(page) == ["encoder_dropout", "pyramid_iadd"]
    page.get_by_label("Filter cases").fill("DROPOUT relu")
    assert listed(page) == listed(reopened(visit, page)) == ["encoder_dropout"]
    assert page.inner_text("#count") == "1 of 6 cases"
    page.get_by_label("Library", exact=True).select_option("segkit")
    assert listed(page) == []
    page.get_by_text("Clear them").click()
    assert len(listed(page)) == 6


def test_comparing_two_releases(visit):
    page = visit("#view=compare&from=1.9&to=2.5")
    assert listed(page, "#breaks") == ["encoder_dropout", "pyramid_iadd"]
    assert listed(page, "#heals") == ["padding_rows"]
    assert listed(page, "#fails") == ["hostile_text", "quiet_alias"]
    assert listed(page, "#unknown") == ["mask_sum"]
    assert "full: bug → ok · minimal: bug → bug" in page.inner_text("#heals")
    page.select_option("[name=from]", "2.13")
    page.select_option("[name=to]", "1.9")
    assert listed(reopened(visit, page), "#heals") == ["encoder_dropout", "pyramid_iadd"]


def test_what_changed_tells_torch_from_torchvision(visit):
    page = visit()
    page.get_by_role("link", name="What changed").click()
    assert page.locator("#changes h2").all_inner_texts() == ["torch 1.10"]
    assert page.inner_text("#changes [data-case=pyramid_iadd]").endswith("what changed: torch")
    assert "torchvision 0.10 → 0.11, not torch" in page.inner_text("#changes [data-case=padding_rows]")


def test_a_case_shows_its_cause_range_links_fix_and_source(visit, published):
    page = visit("#case=pyramid_iadd")
    text = page.inner_text("#panel")
    for part in ("ReLU keeps its result.", "1.10–2.5", "1.10–2.13", "real library", "it is another release"):
        assert part in text
    assert (
        page.get_by_role("link", name="Upstream fix").get_attribute("href") == "https://example.org/segkit/2"
    )
    assert page.locator(".diff").first.text_content().startswith("- segkit==1.0\n+ segkit==1.1\n")
    assert page.text_content(".source") == (published.root / "cases/pyramid_iadd.py").read_text()
    assert "def" in page.locator(".source .keyword").all_inner_texts()
    reduction = visit("#case=encoder_dropout").inner_text("#panel .about")
    assert "reduction" in reduction
    assert "No public report" in reduction


def test_a_cell_shows_its_traceback_lines_versions_proof_and_command(visit):
    page = visit()
    cells(page, "padding_rows").first.click()
    assert page.url.endswith("#case=padding_rows&level=full&torch=1.9.1")
    text = page.inner_text("#panel")
    for part in ("in batch_images", "padding_rows.py:14\ny += x", "y = x.relu()", "torchvision 0.10.1"):
        assert part in text
    assert "finite differences" in page.inner_text("#fix")
    assert reopened(visit, page).inner_text("#panel") == text
    page.get_by_text("Copy command").click()
    page.get_by_text("Copied").wait_for()
    assert (
        page.evaluate("navigator.clipboard.readText()") == "gradcase run padding_rows --torch 1.9.1 --force"
    )


def test_back_closes_the_panel(visit):
    page = visit()
    page.get_by_role("link", name="A quiet alias").click()
    assert "Nothing is raised on torch 2.13 (stale)" in page.inner_text("#panel")
    page.go_back()
    page.locator("#panel").wait_for(state="hidden")


def test_the_keyboard_reaches_opens_and_leaves_a_cell(visit):
    page = visit("#mechanism=saved-output")
    page.get_by_text("How to read a cell").focus()
    for key in ("Tab", "ArrowDown", "ArrowDown"):
        page.keyboard.press(key)
    assert focused(page) == "PyramidHead adds onto ReLU outputs"
    for key in ("End", "ArrowDown", "ArrowLeft", "Enter"):
        page.keyboard.press(key)
    assert focused(page) == "Minimal level, torch 2.5.1 on the CPU"
    page.keyboard.press("Escape")
    assert focused(page) == "torch 2.5.1: repro bug, fix ok"
    assert page.url.endswith("#mechanism=saved-output")
    page.keyboard.press("Tab")
    assert focused(page) == "CSV"


def test_a_title_and_an_error_stay_text_in_the_page(visit):
    page = visit("#case=hostile_text")
    assert page.inner_text("#panel-title") == HOSTILE
    assert "<b>Bold</b> <!-- <script>" in page.inner_text("#panel")
    assert page.locator("#panel pre").first.inner_text().endswith(HOSTILE)
    assert page.locator("img, b").count() == 0


@pytest.mark.parametrize(
    ("link", "notice"),
    [
        ("#case=gone&view=constructor&device=%", "no case called gone"),
        ("#view=compare&to=9.9", "no torch 9.9"),
    ],
)
def test_a_link_that_has_aged_says_what_is_gone(visit, link, notice):
    assert notice in visit(link).inner_text("#notice")


@pytest.mark.parametrize(("width", "height"), [(380, 500), (1300, 240)], ids=["phone", "wide"])
def test_the_releases_stay_in_sight_and_the_page_fits_the_screen(visit, width, height):
    page = visit(width=width, height=height)
    cells(page, "quiet_alias").last.scroll_into_view_if_needed()
    heading = page.get_by_role("columnheader", name="2.13").bounding_box()
    cell = cells(page, "quiet_alias").last.bounding_box()
    assert 0 <= heading["y"] < cell["y"]
    assert heading["x"] == pytest.approx(cell["x"], abs=1)
    assert page.evaluate("document.documentElement.scrollWidth") <= width


@pytest.mark.parametrize("width", [380, 1400])
def test_scrolling_reaches_the_last_case_of_a_large_corpus(visit, sample, width):
    case = sample.add("a_case", full="")
    cases = [replace(case, name=f"case_{number}") for number in range(70)]
    write_reports(Matrix(cases, [], LockFolder(sample.workspace.locks)), sample.results, sample.workspace)
    page = visit(width=width, folder=sample.results)
    page.locator("#grid .case").last.scroll_into_view_if_needed()
    page.locator("[data-case=case_69]").wait_for(state="attached")
    assert listed(page) == [case.name for case in cases]


def test_dark_mode_follows_the_system(visit):
    colour = "getComputedStyle(document.body).backgroundColor"
    page = visit()
    light = page.evaluate(colour)
    page.emulate_media(color_scheme="dark")
    assert page.evaluate(colour) != light


def test_a_paste_gets_cases_with_their_fix_and_a_link(visit):
    page = visit("#view=search")
    text, name = PASTES["library"]
    page.get_by_label("Paste a traceback").fill(text)
    assert listed(page, "#matches")[0] == listed(reopened(visit, page), "#matches")[0] == name
    assert "add out of place" in page.inner_text("#matches")
    page.get_by_role("link", name="Matrix").click()
    assert "error" not in page.url.partition("#")[2]


def test_an_unrelated_or_oversized_paste_says_so(visit):
    page = visit("#view=search")
    assert page.evaluate(PASTE, UNRELATED[0]) == []
    assert page.inner_text("#match-status").startswith("No match")
    assert page.evaluate(PASTE, PASTES["library"][0] + "\n".rjust(100) * (MAX_LENGTH // 100)) == []
    assert "over the limit of 1 MB" in page.inner_text("#match-status")


def test_the_page_ranks_as_the_command_does(visit, published):
    page = visit("#view=search")
    matcher = Matcher(published.cases(), published.cells())
    recorded = sorted({cell.details["repro"].traceback or "" for cell in published.cells()})
    texts = strategies.sampled_from([*(text for text, _ in PASTES.values()), *UNRELATED, *recorded])
    pieces = strategies.lists(texts.flatmap(mangled) | strategies.text(max_size=20), min_size=1, max_size=3)

    @settings(
        max_examples=80, derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck
    )
    @given(pieces.map("".join))
    def ranks_alike(text):
        assert page.evaluate(PASTE, text) == [
            [match.case.name, match.reasons] for match in matcher.rank(text)
        ]

    ranks_alike()
