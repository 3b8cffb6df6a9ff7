import shutil

import pytest
from support import write_case

from gradcase.base.package import PACKAGE
from gradcase.cases.reading import read_case
from gradcase.environments.plan import CellPlan, ColumnPlan
from gradcase.jobs.running import cell_cache
from gradcase.launch.observations import Failure, Observation
from gradcase.results.verdicts import judge_cell


@pytest.fixture
def is_reused(tmp_path, monkeypatch):
    monkeypatch.setattr(cell_cache, "PACKAGE", shutil.copytree(PACKAGE, tmp_path / "package"))
    plan = CellPlan(
        read_case(write_case(tmp_path, "case", expect='{ repro = "bug", fix = "n/a", reason = "no GPU" }')),
        "full",
        {},
        {},
        None,
    )
    column = ColumnPlan("1.10.2", "cpu", None, [plan])
    failure = Failure(["RuntimeError"], "output 0 of Sigmoid", "backward", "")
    seen = {
        "repro": Observation("finished", failure=failure),
        "fix": Observation("n/a", "it needs a GPU"),
    }
    cell_cache.CellCache(tmp_path, "local").put(
        column, plan, judge_cell(plan.case, "full", "1.10.2", "cpu", seen), {}
    )
    return lambda: cell_cache.CellCache(tmp_path, "local").get(column, plan) is not None


def test_a_change_to_any_module_of_the_guest_runs_the_cell_again(is_reused):
    package = cell_cache.PACKAGE
    for path in [
        *package.glob("guest/**/*.py"),
        *package.glob("launch/*.py"),
        package / "results/verdicts.py",
    ]:
        assert is_reused()
        source = path.read_bytes()
        path.write_bytes(source + b"# edited\n")
        assert not is_reused(), path
        path.write_bytes(source)


def test_a_change_to_a_report_does_not(is_reused):
    (cell_cache.PACKAGE / "reports/markdown.py").write_text("")
    assert is_reused()
