"""What a visitor leaves the page with: it must be what the commands say, and never too reassuring."""

import itertools
import json

import pytest
from support import ROOT, gradcase
from support.browsing import link_of, listed
from support.sampling import first

from gradcase.reports.publish import write_reports

pytestmark = pytest.mark.real

RESULTS = ROOT / "results"
SIZES = pytest.mark.parametrize("width", [380, 1400], ids=["phone", "wide"])
FREEZES = [
    "transformers==4.35",
    "transformers==4.49.0.dev0",
    "timm==0.9.2\ntorch==2.0.0",
    "MMSegmentation==0.19.0\ntorch==1.9.1+cu111",
    "mmsegmentation==0.19.0\ntorch==1.13.1\nnumpy==1.24.0",
    "torchvision==0.10.0+cu102",
    "torch==2.0.1",
    "torch==2.5.1.post3",
    "torch==2.6.0a0+git1234",
    "kornia==0.0.1\ncaptum==99.0",
    "torch_optimizer==0.3.0\r\nrsl-rl-lib==2.3.3\r\npeft==0.10.0+mine",
    "torchrl==0.3.1\ndiffusers==0.16.0\ntorchmetrics==1.2.0\nflash-attn==2.0.0",
    "timm @ file:///build/timm\n-e git+https://example.org/monai.git@1234#egg=monai",
]
ANSWERS = """(items) => items.map(({ dataset }) => [dataset.case, dataset.status, "measured" in dataset])"""
FIXES = "(items) => Object.fromEntries(items.map(({ dataset }) => [dataset.case, dataset.fixedIn ?? null]))"


@pytest.fixture(scope="module")
def audits(tmp_path_factory):
    file = tmp_path_factory.mktemp("freeze") / "requirements.txt"
    found = {}
    for text in first(FREEZES, 5):
        file.write_text(text)
        found[text] = json.loads(gradcase("audit", "-r", file, "--json").stdout)["bugs"]
    return found


def test_the_page_and_audit_give_the_same_answer(visit, audits):
    page = visit("#view=libraries", folder=RESULTS)
    for text, bugs in audits.items():
        page.get_by_label("Type libraries").fill(text)
        items = page.locator("#library-answers [data-status]")
        assert bugs
        expected = sorted([bug["case"], bug["status"], bug["measured"]] for bug in bugs)
        assert sorted(items.evaluate_all(ANSWERS)) == expected, text
        assert items.evaluate_all(FIXES) == {bug["case"]: bug["fixed_in"] for bug in bugs}, text
    assert link_of(page) == "#view=libraries"


@SIZES
def test_a_library_and_version_typed_in_the_filter_is_answered(visit, audits, width):
    page = visit(width=width, folder=RESULTS)
    affected = sorted(bug["case"] for bug in audits[FREEZES[0]] if bug["status"] == "affected")
    for typed in ("transformers 4.35", "Transformers v4.35.0", "transformers=4.35.0=pypi_0"):
        page.get_by_label("Filter cases").fill(typed)
        assert sorted(listed(page, "#typed-answers [data-group=affected]")) == affected
        assert set(affected) < set(listed(page))
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    page.get_by_label("Filter cases").fill("nokit 1.0")
    assert "No case concerns nokit, so nothing is known" in page.inner_text("main")


def test_a_case_draws_the_releases_of_its_library(visit):
    page = visit("#case=mmseg_upernet_iadd", folder=RESULTS)
    assert "mended in 0.20.0" in page.inner_text(".history")
    titles = page.locator(".history .cell").evaluate_all("cells => cells.map(cell => cell.title)")
    assert "0.19.0: has the bug" in titles
    assert any(title.startswith("0.20.0") and "is right" in title for title in titles)


def test_every_view_and_the_terminals_rule_agree_on_every_pair_of_outcomes(visit, sample):
    moves = {
        ("ok", "ok"): "passes",
        ("bug", "wrong"): "goes-silent",
        ("wrong", "bug"): "starts-raising",
    }
    expected = {}
    for pair in itertools.product(["ok", "bug", "wrong", "error", "crash", "n/a", "."], repeat=2):
        name = f"case_{len(expected)}"
        sample.add(name, full=" ".join(pair), error="RuntimeError: modified")
        like_bug = tuple("bug" if each in ("error", "crash") else each for each in pair)
        if {"n/a", "."} & set(pair):
            expected[name] = "not-run"
        elif like_bug in moves:
            expected[name] = moves[like_bug]
        elif "ok" in pair:
            expected[name] = "breaks" if pair[0] == "ok" else "heals"
        else:
            expected[name] = "fails" if pair[0] == pair[1] else "fails-otherwise"
    write_reports(sample.matrix(), sample.results, sample.workspace)
    page = visit("#view=compare&from=1.9&to=1.10", folder=sample.results)
    assert {name: move for move in set(expected.values()) for name in listed(page, f"#{move}")} == expected
    changes = {name: move for name, move in expected.items() if move not in ("not-run", "fails", "passes")}
    items = visit("#view=changes", folder=sample.results).locator("#changes [data-case]")
    assert (
        dict(items.evaluate_all("all => all.map(({ dataset }) => [dataset.case, dataset.move])")) == changes
    )
    assert set(listed(visit("#changing=1", folder=sample.results))) == set(changes)


@SIZES
def test_a_move_to_wrong_numbers_is_counted_at_the_top_and_marked(visit, width):
    page = visit("#view=compare&from=1.10&to=1.9&q=transpose", width=width, folder=RESULTS)
    page.locator("#comparison .counts").get_by_text("Stops raising").click()
    assert "silent on some releases" in page.inner_text("#goes-silent [data-case=torch_add_own_transpose]")
    page.locator("#goes-silent [data-case=torch_add_own_transpose] a").click()
    assert "no error on torch 1.7–1.9, and raises on 1.10–" in page.inner_text("#panel")


def test_silent_bugs_and_misuses_have_controls(visit, sample):
    sample.add("quiet", full="bug")
    sample.add("loud", full="bug", error="RuntimeError: modified", kind="misuse")
    write_reports(sample.matrix(), sample.results, sample.workspace)
    page = visit(folder=sample.results)
    page.get_by_label("Silent or not").select_option("Silent bugs")
    assert listed(page) == ["quiet"]
    assert listed(visit("#shows=error", folder=sample.results)) == ["loud"]
    assert listed(visit("#kind=misuse", folder=sample.results)) == ["loud"]


@pytest.mark.parametrize("view", ["compare", "changes"])
def test_a_filter_that_fits_nothing_counts_nothing(visit, view):
    text = visit(f"#view={view}&q=zebra").inner_text("main")
    assert "No case fits" in text
    assert "Breaks" not in text


@SIZES
def test_the_gpu_view_says_how_little_it_knows(visit, sample, width):
    sample.add("other", full="ok bug bug bug")
    sample.add_own_gpu_cell(sample.add("a_case", full="ok bug bug bug"))
    sample.edit("a_case")
    write_reports(sample.matrix(), sample.results, sample.workspace)
    page = visit("#device=gpu", width=width, folder=sample.results)
    assert page.inner_text("main").startswith(
        "1 of 2 cases have a result on a GPU, and all of those are stale"
    )
    assert "comes from a run" not in page.inner_text("body")
    assert {"stale", "not as declared"} <= set(page.inner_text("#legend").split("\n"))
    page.get_by_label("Only cases that change").check()
    assert "What changes there is not known" in page.inner_text("main")
    panel = visit("#device=gpu&case=a_case", folder=sample.results).inner_text("#panel")
    assert "silently wrong on 2.5.1+cu124 (own), stale" in panel


def test_a_command_never_wraps_inside_a_flag(visit):
    for width in range(220, 420, 40):
        page = visit("#case=padding_rows&torch=1.9", width=width)
        flags = page.locator("#panel pre .word")
        assert flags.all_inner_texts() == ["--torch", "--force"]
        assert flags.evaluate_all("all => all.every(flag => flag.offsetHeight < 25)")
