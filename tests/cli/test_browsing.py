import importlib.metadata
import json

from support import gradcase


def test_the_version_is_the_packages():
    assert gradcase("--version").stdout == f"gradcase {importlib.metadata.version('gradcase')}\n"


def test_list_as_json(published):
    listed = {
        each["case"]: each
        for each in json.loads(gradcase("list", "--json", cwd=published.root).stdout)["cases"]
    }
    assert len(listed) == 6
    programs = listed["pyramid_iadd"].pop("programs")
    assert [(each["file"], each["releases"]) for each in programs] == [
        ("pyramid_iadd.py", ["1.10.2", "2.5.1"]),
        ("minimal/pyramid_iadd.py", ["1.10.2", "2.5.1", "2.13.0"]),
    ]
    assert listed["pyramid_iadd"] == {
        "case": "pyramid_iadd",
        "title": "PyramidHead adds onto ReLU outputs",
        "library": "segkit",
        "kind": "defect",
        "affects": None,
        "mechanism": "saved-output",
        "silent": False,
        "write": {"file": "cases/pyramid_iadd.py", "line": 14, "source": "y += x"},
    }
    assert (listed["quiet_alias"]["silent"], listed["quiet_alias"]["write"]) == (True, None)


def test_show_as_json(published):
    shown = json.loads(gradcase("show", "pyramid_iadd", "--json", cwd=published.root).stdout)
    assert shown["affected"] == {"full": "1.10–2.5", "minimal": "1.10–2.13"}
    assert (shown["fix"], shown["stale"]) == ("add out of place, with `y = y + x`.", False)
    assert [cell["repro"] for cell in shown["cells"][:4]] == ["ok", "bug", "bug", "n/a"]
    refused = gradcase("show", "cases", "--json", cwd=published.root)
    assert (refused.returncode, refused.stdout) == (2, "")
