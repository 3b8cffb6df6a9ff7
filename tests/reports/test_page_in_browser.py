import pytest
from msgspec.structs import replace
from support.browsing import cells, focused, go_back, labels, link_of, listed, reopened, settled_top
from support.sample_corpus import HOSTILE

from gradcase.environments.locks.folder import LockFolder
from gradcase.reports.publish import write_reports
from gradcase.reports.wording import SIGNS
from gradcase.results.matrix import Matrix

pytestmark = pytest.mark.real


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
    assert labels(page, "a_case")[3] == "torch 2.5.1+cu124 (own): repro bug, fix ok, silent"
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
    assert listed(page, "#not-run") == ["mask_sum"]
    assert "fails after the move" in page.inner_text("#not-run")
    assert "error → right · its imitation in plain torch: raises" in page.inner_text("#heals")
    page.select_option("[name=from]", "2.13")
    page.select_option("[name=to]", "1.9")
    page = reopened(visit, page)
    assert listed(page, "#heals") == ["encoder_dropout"]
    assert "pyramid_iadd" in listed(page, "#not-run"), "its library does not run on 2.13"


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
    assert link_of(page) == ("#case=padding_rows&level=full&torch=1.9.1")
    text = page.inner_text("#panel")
    for part in ("in batch_images", "padding_rows.py:14\ny += x", "y = x.relu()", "torchvision 0.10.1"):
        assert part in text
    assert "finite differences" in page.inner_text("#fix")
    assert reopened(visit, page).inner_text("#panel") == text
    page.locator("#panel").get_by_text("Copy command").click()
    page.get_by_text("Copied").wait_for()
    page = visit("#view=search")
    page.focus("#error")
    page.keyboard.press("Control+v")
    assert page.input_value("#error") == "gradcase run padding_rows --torch 1.9.1 --force"


@pytest.mark.browsers("chromium", "firefox")
def test_back_closes_the_panel(visit):
    page = visit()
    page.get_by_role("link", name="A quiet alias").click()
    assert "Nothing is raised on torch 2.13 (stale)" in page.inner_text("#panel")
    go_back(page)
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
    assert link_of(page) == ("#mechanism=saved-output")
    page.keyboard.press("Tab")
    assert focused(page) == "CSV"


@pytest.mark.browsers("chromium", "firefox")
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
        ("#view=compare&from=1.9.0", "For torch 1.9.0, this shows 1.9.1"),
        ("#library=nokit", "no library called nokit"),
    ],
)
def test_a_link_that_has_aged_says_what_is_gone(visit, link, notice):
    page = visit(link)
    assert notice in page.inner_text("#notice")
    page.get_by_role("link", name="What changed").click()
    assert "here" not in page.inner_text("#notice")


@pytest.mark.parametrize(("width", "height"), [(380, 500), (1300, 240)], ids=["phone", "wide"])
def test_the_releases_stay_in_sight_and_the_page_fits_the_screen(visit, width, height):
    page = visit(width=width, height=height)
    cells(page, "quiet_alias").last.scroll_into_view_if_needed()
    heading = page.get_by_role("columnheader", name="2.13").bounding_box()
    cell = cells(page, "quiet_alias").last.bounding_box()
    assert -1 < heading["y"] < cell["y"]
    assert heading["x"] == pytest.approx(cell["x"], abs=1)
    assert page.evaluate("document.documentElement.scrollWidth") <= width


@pytest.mark.parametrize("width", [380, 1400])
def test_a_long_list_can_be_searched_and_a_reload_keeps_the_place(visit, sample, width):
    case = sample.add("a_case", full="")
    cases = [replace(case, name=f"case_{number}") for number in range(70)]
    write_reports(Matrix(cases, [], LockFolder(sample.workspace.locks)), sample.results, sample.workspace)
    page = visit(width=width, folder=sample.results)
    assert listed(page) == [case.name for case in cases]
    assert page.evaluate("window.find('case_69')"), "the browser's Find reaches it"
    page.locator("[data-case=case_45]").scroll_into_view_if_needed()
    cells(page, "case_45").first.wait_for()
    assert 0 < settled_top(page, "case_45") < 900, "a jump lands on its case"
    # Rows get their true height when they are seen, so the first one in sight stands for the place.
    first_seen = page.evaluate(
        """() => {
          const top = Math.max(0, document.querySelector(".scroller").getBoundingClientRect().top);
          const cases = [...document.querySelectorAll("#grid .case")];
          return cases.find((each) => each.getBoundingClientRect().bottom > top).dataset.case;
        }"""
    )
    top = settled_top(page, first_seen)
    page.reload()
    assert settled_top(page, first_seen) == pytest.approx(top, abs=3)
    assert cells(page, "case_45").count() == 4


@pytest.mark.browsers("chromium")  # Playwright cannot darken Firefox
def test_dark_mode_follows_the_system(visit):
    colour = "getComputedStyle(document.body).backgroundColor"
    page = visit()
    light = page.evaluate(colour)
    page.emulate_media(color_scheme="dark")
    assert page.evaluate(colour) != light


def test_releases_without_an_answer_are_named_as_unknown(visit):
    assert "2.5–2.13; unknown on 1.9–1.10" in visit("#case=mask_sum").inner_text("#panel")


@pytest.mark.parametrize("has_own_run", [False, True])
def test_a_device_without_runs_does_not_read_as_all_clear(visit, sample, has_own_run):
    case = sample.add("a_case", full="ok bug bug bug")
    if has_own_run:
        sample.add_own_gpu_cell(case)
    write_reports(sample.matrix(), sample.results, sample.workspace)
    for view in ("compare", "compare&from=1.9&to=2.13", "changes"):
        text = visit(f"#device=cuda&view={view}", folder=sample.results).inner_text("main")
        assert "Not run" in text
        assert "Breaks" not in text
        assert "None of these" not in text


def test_a_comparison_keeps_the_library_apart_from_plain_torch(visit):
    page = visit("#view=compare&from=1.10&to=2.13")
    assert listed(page, "#passes") == ["padding_rows"]
    assert listed(page, "#not-run") == ["mask_sum", "pyramid_iadd"]
    assert "no longer runs" in page.inner_text("#not-run [data-case=pyramid_iadd]")


def test_the_word_silent_finds_the_silent_cases_and_the_filters_can_be_cleared(visit):
    page = visit("#q=Silent")
    assert listed(page) == ["quiet_alias"]
    page.get_by_role("button", name="Clear filters").click()
    assert len(listed(page)) == 6


def test_a_cell_without_a_write_and_a_fix_that_failed_say_why(visit, sample):
    assert "is not certain of any write" in visit("#case=quiet_alias&torch=1.9").inner_text("#panel")
    sample.add("a_case", full="ok bug bug bug/error", error="RuntimeError: modified")
    write_reports(sample.matrix(), sample.results, sample.workspace)
    page = visit("#case=a_case", folder=sample.results)
    assert "The fix is error on torch 2.13: RuntimeError: modified" in page.inner_text("#panel")


def test_back_undoes_a_typed_filter_and_no_more(visit):
    page = visit("#view=changes")
    page.get_by_role("link", name="Matrix").click()
    page.get_by_label("Filter cases").press_sequentially("pad")
    go_back(page)
    assert (page.is_visible("#matrix"), len(listed(page))) == (True, 6)
    go_back(page)
    assert page.is_visible("#changes")


def test_a_link_typed_by_hand_works(visit):
    page = visit("#View=Compare&from=1.9.0&to=v2.5&library=Torchvision&changing=0&device=CPU")
    assert listed(page, "#heals") == ["padding_rows"]
    assert not page.is_checked("[name=changing]")
    assert visit("#device=gpu").input_value("[name=device]") == "cuda"


def test_a_release_of_one_device_is_dropped_on_the_other(visit, sample):
    sample.add_own_gpu_cell(sample.add("a_case", full="ok bug bug bug"))
    write_reports(sample.matrix(), sample.results, sample.workspace)
    page = visit("#view=compare&device=cuda", folder=sample.results)
    page.select_option("[name=from]", "1.9")
    page.get_by_label("Device").select_option("CPU")
    assert page.is_hidden("#notice")
    assert listed(page, "#breaks") == ["a_case"]


def test_ctrl_click_opens_a_view_with_its_filters_in_a_new_tab(visit):
    page = visit("#library=segkit")
    with page.context.expect_page() as opened:
        page.get_by_role("link", name="What changed").click(modifiers=["Control"])
    opened.value.wait_for_selector("#changes [data-case]")
    assert listed(opened.value, "#changes") == ["pyramid_iadd"]
    opened.value.close()


def test_dragging_a_selection_out_of_the_panel_leaves_it_open(visit):
    page = visit("#case=pyramid_iadd")
    title = page.locator("#panel-title").bounding_box()
    page.mouse.move(title["x"] + 200, title["y"] + 10)
    page.mouse.down()
    page.mouse.move(50, 300, steps=3)
    page.mouse.up()
    assert page.is_visible("#panel")
    page.mouse.click(50, 300)
    assert page.is_hidden("#panel")


def test_the_legend_has_every_sign(visit):
    assert set(SIGNS.values()) <= set(visit().inner_text("#legend ul"))


def test_on_a_phone_the_results_are_in_sight_and_can_be_tapped(visit, sample):
    for number in range(12):
        case = sample.add(f"case_{number}", full="ok bug bug bug", title="odd" if number % 2 else "even")
    sample.add_own_gpu_cell(case)
    write_reports(sample.matrix(), sample.results, sample.workspace)
    page = visit("#device=cuda", width=220, height=400, folder=sample.results)
    heading = page.get_by_role("columnheader", name="own").bounding_box()
    assert heading["x"] + heading["width"] <= 220
    assert listed(page)[0] == case.name, "the one case that ran on a GPU comes first"
    cell = cells(page, "case_0").first.bounding_box()
    assert min(cell["width"], cell["height"]) >= 44
    page.evaluate("document.querySelector('.scroller').scrollTop = 200")
    page.get_by_label("Filter cases").fill("even")
    assert page.evaluate("document.querySelector('.scroller').scrollTop") == 0
