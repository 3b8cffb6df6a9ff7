"""`%%explain` traces one cell of a notebook, and `%explain on` every cell from the next one on."""

from __future__ import annotations

import ast
import contextlib
import sys
from pathlib import Path
from typing import Any

from gradcase.base.errors import InputError
from gradcase.guest.tracer import examine, trace
from gradcase.results.acceptance import Acceptance, read_acceptance
from gradcase.wire.report import render
from gradcase.wire.session import Session

_USAGE = "Write %explain on, %explain off, or %%explain as the first line of a cell."


def install(shell: Any) -> None:
    magic = _Magic(shell)
    shell.register_magic_function(magic.explain, "line_cell", "explain")
    shell.events.register("pre_run_cell", magic.before_cell)
    shell.events.register("post_run_cell", magic.after_cell)


class _Magic:
    def __init__(self, shell: Any) -> None:
        self._shell = shell
        self._is_on = False
        self._acceptance = Acceptance(Path.cwd(), {})
        self._open = contextlib.ExitStack()
        self._depth = 0  # a cell can run another
        self._said: set[str] = set()

    def explain(self, line: str, cell: str | None = None) -> Any:
        """Name the line of each in-place write that breaks a backward pass or spoils a value.

        %%explain      as a cell's first line, traces that cell
        %explain on    traces every later cell, and reports only when it has something to say
        %explain off   ends that
        """
        from IPython.core.error import UsageError

        word = line.partition("#")[0].strip().lower()
        if word not in (("on", "off") if cell is None else ("",)):
            raise UsageError(_USAGE)
        try:
            import torch  # noqa: F401

            self._acceptance = read_acceptance(Path.cwd())
        except ImportError:
            raise UsageError(
                "%explain needs torch in this kernel. Install it with: %pip install torch"
            ) from None
        except InputError as error:
            raise UsageError(str(error)) from None
        if cell is None:
            self._is_on = word == "on"
            return None
        __tracebackhide__ = True
        self._open.close()
        with contextlib.ExitStack() as stack:
            self._begin(stack, is_quiet=False)
            return self._run(cell)

    def before_cell(self, *_: Any) -> None:
        self._depth += 1
        if self._is_on and self._depth == 1:
            self._begin(self._open, is_quiet=True)

    def after_cell(self, result: Any) -> None:
        self._depth = max(0, self._depth - 1)
        if self._depth == 0:
            if self._is_on and result is not None and result.error_in_exec is not None:
                examine(result.error_in_exec)
            self._open.close()

    def _begin(self, stack: contextlib.ExitStack, *, is_quiet: bool) -> None:
        stack.callback(lambda: self._report(session, is_quiet))
        session = stack.enter_context(trace(starts_late=True))

    def _report(self, session: Session, is_quiet: bool) -> None:
        self._acceptance.apply(session)
        has_news = session.findings or session.warnings or set(session.unseen) - self._said
        if has_news or not is_quiet:
            self._said.update(session.unseen)
            print(render(session), file=sys.stderr)

    def _run(self, cell: str) -> Any:
        """As IPython would, but with the lines numbered as they are on screen, and the error passed on."""
        __tracebackhide__ = True
        shell = self._shell
        source = "\n" * (1 + len(cell) - len(cell.lstrip("\n"))) + shell.transform_cell(cell).lstrip("\n")
        filename = shell.compile.cache(source, _number_of_running_cell(shell))
        tree = shell.transform_ast(shell.compile.ast_parse(source, filename))
        last = tree.body.pop() if tree.body and isinstance(tree.body[-1], ast.Expr) else None
        exec(shell.compile(tree, filename, "exec"), shell.user_global_ns, shell.user_ns)
        if last is None:
            return None
        return eval(
            shell.compile(ast.Expression(last.value), filename, "eval"), shell.user_global_ns, shell.user_ns
        )


def _number_of_running_cell(shell: Any) -> int:
    """IPython's own counter moves on before the cell in some releases, and after it in others."""
    return len(shell.user_ns.get("In", [""])) - 1
