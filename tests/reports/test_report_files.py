import csv
import os
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt
from support import ROOT, gradcase
from support.sample_corpus import HOSTILE

from gradcase.base.errors import InputError
from gradcase.base.workspace import cache_directory
from gradcase.cases.reading import read_case
from gradcase.reports.page.fix_diff import fix_diff
from gradcase.reports.publish import write_reports
from gradcase.results.timings import Timing, Variant, record_timings

REPORTS = ["README.md", "index.html", "matrix.csv", "matrix.svg"]
MARKED = (
    "# Mine\n<!-- matrix -->\nold\n<!-- /matrix -->\n<!-- cases: pyramid_iadd padding_rows -->\nThe rest.\n"
)


def table_rows(path):
    """The text of each cell, as a Markdown reader sees it."""
    html = MarkdownIt().enable("table").render(path.read_text(encoding="utf-8"))
    rows = ElementTree.fromstring(f"<body>{html}</body>").iter("tr")
    return [["".join(cell.itertext()) for cell in row] for row in rows]


def publish(sample, folder=None):
    write_reports(sample.matrix(), folder or sample.results, sample.workspace)


def test_the_readme_has_cells_ranges_changes_and_reasons(published):
    rows = table_rows(published.results / "README.md")
    title = "PyramidHead adds onto ReLU outputs"
    assert ["pyramid_iadd", title, "segkit", "1.10–2.5; unknown on 2.13", "1.10–2.13", "report, fix"] in rows
    assert ["pyramid_iadd", "full", "ok/ok", "bug/ok", "bug/ok", "n/a"] in rows
    assert ["mask_sum", "full", "not-run", "not-run", "bug/ok", "bug/ok"] in rows
    assert ["quiet_alias", "full", *["bug/ok (stale)"] * 4] in rows
    assert ["hostile_text", "full", "bug/error (not as declared)", *["bug/ok"] * 3] in rows
    assert ["breaks", "pyramid_iadd", title, "torch"] in rows
    assert ["pyramid_iadd", "full", "2.13", "the library has no build"] in rows
    assert "Nothing has been run on a GPU" in (published.results / "README.md").read_text("utf-8")


def test_a_title_and_an_error_stay_text_in_markdown(published):
    rows = table_rows(published.results / "README.md")
    assert ["hostile_text", HOSTILE, "@cmd|x", "1.9–2.13", "", "no public report"] in rows
    assert [
        "hostile_text",
        "full",
        "1.9",
        f"RuntimeError: sealed buffer 12 was scribbled on {HOSTILE}",
    ] in rows


def test_the_csv_has_each_recorded_cell_and_no_formula(published):
    with (published.results / "matrix.csv").open(encoding="utf-8", newline="") as stream:
        rows = {(row["case"], row["level"], row["torch"]): row for row in csv.DictReader(stream)}
    assert {key: (row["repro"], row["fix"]) for key, row in rows.items()} == {
        (cell.case, cell.level, cell.torch): (cell.repro, cell.fix) for cell in published.cells()
    }
    hostile = rows["hostile_text", "full", "1.9.1"]
    assert (hostile["title"], hostile["library"]) == (f"'{HOSTILE}", "'@cmd|x")
    assert {key[0] for key, row in rows.items() if row["stale"] == "true"} == {"quiet_alias"}


def test_the_svg_labels_each_stretch_of_releases(sample):
    sample.add("a<b&c", full="ok bug bug .")
    publish(sample)
    groups = ElementTree.parse(sample.results / "matrix.svg").iterfind(".//{*}g")
    bars = [(bar.get("class"), int(bar[0].get("width")), bar[1].text) for bar in groups]
    assert bars == [("ok", 25, "ok"), ("bug", 52, "bug"), ("blank", 25, "?")]


def test_reports_are_the_same_wherever_they_are_made(published, tmp_path):
    twin = published.copy(tmp_path / "elsewhere")
    for name in REPORTS:
        (twin.results / name).unlink()
    publish(twin)
    for name in REPORTS:
        assert (twin.results / name).read_bytes() == (published.results / name).read_bytes()


def test_the_page_follows_an_edit_to_a_case_and_survives_a_damaged_cache(sample):
    sample.add("a_case", full="bug bug bug bug")
    page = sample.results / "index.html"
    publish(sample)
    assert b"edited after it was run" not in page.read_bytes()
    sample.edit("a_case")
    publish(sample)
    edited = page.read_bytes()
    assert b"edited after it was run" in edited
    source, *others = (cache_directory() / "sources").iterdir()
    for kept in (source, *others):
        kept.write_bytes(kept.read_bytes()[:-9])
    page.unlink()
    publish(sample)
    assert page.read_bytes() == edited


def test_a_page_that_comes_out_the_same_still_counts_as_newer_than_its_inputs(published, tmp_path):
    twin = published.copy(tmp_path / "twin")
    page = twin.results / "index.html"
    os.utime(page, (0, 0))
    publish(twin)
    assert page.stat().st_mtime >= max(path.stat().st_mtime for path in twin.results.glob("*.json"))


def test_a_checkout_without_results_gets_reports_that_say_so(sample):
    sample.add("a_case", full="")
    publish(sample)
    assert ["a_case", "a_case", "torch", "unknown", "", "no public report"] in table_rows(
        sample.results / "README.md"
    )


def test_a_gpu_run_in_an_own_interpreter_leaves_the_cpu_views_alone(sample):
    case = sample.add("a_case", full="bug bug bug bug", error="RuntimeError: seen on the CPU")
    publish(sample)
    before = (sample.results / "matrix.svg").read_text("utf-8")
    sample.add_own_gpu_cell(case)
    publish(sample)
    assert (sample.results / "matrix.svg").read_text("utf-8") == before
    on_cpu, _, on_gpu = gradcase("show", "a_case", cwd=sample.root).stdout.partition("cuda repro/fix")
    assert "1.9–2.13   bug/ok" in on_cpu
    assert "RuntimeError: seen on the CPU" in on_cpu
    assert "2.5.1+cu124 (own) bug/ok" in on_gpu


@pytest.mark.parametrize("name", REPORTS)
def test_somebody_elses_file_is_never_overwritten(published, tmp_path, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(InputError, match=f"{name} was not generated by gradcase"):
        publish(published, tmp_path)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {name: "mine"}


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_the_projects_readme_gets_the_cases_that_it_names(published, tmp_path, newline):
    twin = published.copy(tmp_path / "twin")
    readme = twin.root / "README.md"
    readme.write_bytes(MARKED.replace("\n", newline).encode())
    publish(twin)
    first = readme.read_bytes().decode()
    assert first.startswith(f"# Mine{newline}<!-- matrix -->{newline}")
    assert first.endswith(MARKED.partition("old")[2].replace("\n", newline))
    assert first.count("\n") == first.count(newline)
    assert table_rows(readme) == [
        ["bug", "report", "torch 1.9", "torch 1.10", "torch 2.13"],
        ["PyramidHead adds onto ReLU outputs", "segkit", "ok/ok", "bug/ok", "n/a"],
        ["Padding writes to the rows of a batch", "no public report", "bug/ok", "ok/ok", "ok/ok"],
    ]
    publish(twin)
    assert readme.read_bytes().decode() == first


def test_results_in_another_folder_leave_the_projects_readme_alone(published, tmp_path):
    twin = published.copy(tmp_path / "twin")
    (twin.root / "README.md").write_text(MARKED)
    publish(twin, tmp_path / "other")
    assert (twin.root / "README.md").read_text() == MARKED
    assert "../cases" not in (tmp_path / "other" / "README.md").read_text("utf-8")


def test_the_fix_is_shown_without_the_code_that_both_sides_share(sample):
    diff = fix_diff(sample.add("a_case", full=""), "full")
    assert [line for sign, line in diff if sign == "+"] == [
        "def add_out_of_place(y, x):",
        "    y = y + x",
        "    return build(device, add_out_of_place)",
    ]
    assert ("-", "    y += x") in diff
    assert not any("def build" in line for _, line in diff)


def test_a_fix_beside_its_fault_is_shown_as_those_two_lines():
    assert fix_diff(read_case(ROOT / "cases/_template.py"), "full") == [("-", "y += x"), ("+", "y = y + x")]


def test_a_recorded_time_is_shown_with_its_spread(sample):
    sample.add("a_case", full="bug bug bug bug")
    variants = [Variant("the original", [1, 2, 4]), Variant("the fix", [1.5, 2, 5])]
    record_timings(sample.results, [Timing("a_case", "cpu", "1.9.1", "a CPU", "one step", variants)])
    sentence = (
        "For one step, the original takes 2 s on the CPU with torch 1.9.1; "
        "the fix takes 1.25 times as long (1.00 to 1.50)."
    )
    assert sentence in " ".join(gradcase("show", "a_case", cwd=sample.root).stdout.split())
    publish(sample)
    assert sentence in (sample.results / "index.html").read_text("utf-8")
