"""Which findings a comment or a pyproject.toml accepts."""

import pytest

from gradcase.base.errors import InputError
from gradcase.base.places import Place
from gradcase.results.acceptance import read_acceptance
from gradcase.wire.findings import Finding


def accepts(folder, table="", source="x.zero_()", file="vendor/deep/net.py"):
    (folder / "pyproject.toml").write_bytes(table.replace("\n", "\r\n").encode("utf-8-sig"))
    finding = Finding(True, "lost-write", "", "", write=Place(str(folder / file), 1, source))
    return read_acceptance(folder).accepts(finding)


@pytest.mark.parametrize(
    ("comment", "is_accepted"),
    [
        ("# gradcase: ignore[lost-write]", True),
        ("# noqa  #Gradcase:Ignore [leaf, Lost_Write] because", True),
        ("# gradcase: ignore", True),
        ("# gradcase: ignore[leaf]", False),
        ("# gradcase: ignore[]", False),
        ("# gradcase: ignored once", False),
    ],
)
def test_a_comment(tmp_path, comment, is_accepted):
    assert accepts(tmp_path, source=f"x.zero_()  {comment}") == is_accepted


@pytest.mark.parametrize("pattern", ["vendor", "vendor/", "./vendor/*", "vendor\\deep", "**/net.py", "*.py"])
def test_a_path(tmp_path, pattern):
    assert accepts(tmp_path, f"[tool.gradcase]\nignore = ['{pattern}']\n")
    assert accepts(tmp_path, f"[tool.gradcase.ignore]\n'{pattern}' = ['lost-write']\n")
    assert not accepts(tmp_path, f"[tool.gradcase.ignore]\n'{pattern}' = ['leaf']\n")


def test_another_path_and_a_file_without_our_table(tmp_path):
    assert not accepts(tmp_path, "[tool.gradcase]\nignore = ['vendor']\n", file="vendors.py")
    assert not accepts(tmp_path, "[project\ndependencies = ['gradcase']")


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("[tool.gradcase]\nignore = [vendor]", "line 2"),
        ("[tool.gradcase]\nignores = []", "unknown field `ignores`"),
        ("[tool.gradcase]\nignore = 'vendor'", r"\[tool.gradcase.ignore\]"),
        ("[tool.gradcase.ignore]\nvendor = ['lost']", "Did you mean lost-write"),
    ],
)
def test_a_table_that_cannot_be_read_names_the_cause(tmp_path, table, message):
    with pytest.raises(InputError, match=message):
        accepts(tmp_path, table)
