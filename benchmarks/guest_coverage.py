"""The share of the statements in the guest's functions that the tests run. Prints Markdown.

coverage.py needs the trace function, which the tracer takes, and Python traces nothing within a trace
function. So the tests run on a copy of the checkout, in which each statement first sets a byte in a shared
file. That also works in any interpreter, after a fork, and in a process that is killed.
"""

from __future__ import annotations

import argparse
import collections
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import libcst as cst
from libcst import matchers
from libcst.metadata import PositionProvider

ROOT = Path(__file__).parents[1]
GUEST = Path("harness/gradcase/guest")
OPENING = """\
with open({!r}, "r+b") as _hits:
    _hits = __import__("mmap").mmap(_hits.fileno(), 0)
"""
# torch.compile reads a function up to such a statement, and could not compile a mark.
FOR_THE_COMPILER = matchers.If(test=matchers.Call(func=matchers.Name("is_compiling")))
NO_CODE = matchers.SimpleStatementLine([matchers.Expr(matchers.SimpleString() | matchers.Ellipsis())])


class Marker(cst.CSTTransformer):
    METADATA_DEPENDENCIES = (PositionProvider,)

    def __init__(self, file: Path, statements: list[tuple[Path, int]], hits: Path) -> None:
        self.file, self.statements, self.hits = file, statements, hits
        self.depth = 0  # of functions

    def visit_If(self, node: cst.If) -> bool:
        return not matchers.matches(node, FOR_THE_COMPILER)

    def visit_FunctionDef(self, node: cst.FunctionDef) -> None:
        self.depth += 1

    def leave_FunctionDef(self, original: cst.FunctionDef, updated: cst.FunctionDef) -> cst.FunctionDef:
        self.depth -= 1
        return updated

    def leave_IndentedBlock(self, original: cst.IndentedBlock, updated: cst.IndentedBlock) -> cst.BaseSuite:
        body: list[cst.BaseStatement] = []
        for at, (old, new) in enumerate(zip(original.body, updated.body)):
            is_compiled = any(matchers.matches(each, FOR_THE_COMPILER) for each in original.body[at:])
            if self.depth and not is_compiled and not matchers.matches(old, NO_CODE):
                body.append(cst.parse_statement(f"_hits[{len(self.statements)}] = 1"))
                self.statements.append((self.file, self.get_metadata(PositionProvider, old).start.line))
            body.append(new)
        return updated.with_changes(body=body)

    def leave_Module(self, original: cst.Module, updated: cst.Module) -> cst.Module:
        """The file is opened after the docstring and any import from `__future__`."""
        future = matchers.SimpleStatementLine([matchers.ImportFrom(matchers.Name("__future__"))])
        at = sum(matchers.matches(each, NO_CODE | future) for each in updated.body[:2])
        opening = cst.parse_statement(OPENING.format(str(self.hits)))
        return updated.with_changes(body=[*updated.body[:at], opening, *updated.body[at:]])


def marked_copy(copy: Path, hits: Path) -> list[tuple[Path, int]]:
    """The file and line of each statement, in the order of their bytes."""
    shutil.copytree(ROOT, copy, ignore=shutil.ignore_patterns(".nox", ".venv", ".*_cache", "__pycache__"))
    statements: list[tuple[Path, int]] = []
    for path in sorted((copy / GUEST).rglob("*.py")):
        module = cst.MetadataWrapper(cst.parse_module(path.read_text()))
        path.write_text(module.visit(Marker(path.relative_to(copy / GUEST), statements, hits)).code)
    hits.write_bytes(bytes(len(statements)))
    return statements


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tests", nargs="+", default=["tests/guest"], metavar="PATH")
    parser.add_argument("--missing", action="store_true", help="list the lines that did not run")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        copy, hits = Path(folder, "checkout"), Path(folder, "hits")
        statements = marked_copy(copy, hits)
        variables = {**os.environ, "PYTHONPATH": str(copy / "harness")}
        tests = subprocess.run(
            [sys.executable, "-m", "pytest", "-q", *options.tests], cwd=copy, env=variables
        )
        missed = sorted(each for each, was_run in zip(statements, hits.read_bytes()) if not was_run)
    total, left = (collections.Counter(file.parts[0] for file, _ in each) for each in (statements, missed))
    print("| part | statements | run |\n| --- | --: | --: |")
    for part, count in total.items():
        print(f"| `{part}` | {count:,} | {1 - left[part] / count:.0%} |")
    for file in dict.fromkeys(file for file, _ in missed) if options.missing else ():
        print(file, *(line for each, line in missed if each == file))
    sys.exit(tests.returncode)


if __name__ == "__main__":
    main()
