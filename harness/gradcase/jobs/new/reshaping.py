"""Rearranging a script's own lines into a case's set-up and step."""

from __future__ import annotations

import ast
import textwrap
from typing import Iterable, Mapping, NamedTuple

from gradcase.cases.reading import DRAFT_MARK

_DEFINITIONS = (ast.FunctionDef, ast.ClassDef)


class Shape(NamedTuple):
    imports: str
    body: str
    step_lines: set[int]
    """The script's lines that went into the step."""


def reshape(source: str, trainable: Mapping[str, str]) -> Shape:
    """`trainable` names the variables that are a `leaf` or a `module`. Set-up ends with the last."""
    lines = source.split("\n")
    statements = _flatten(ast.parse(source).body)
    imports = [s for s in statements if isinstance(s, (ast.Import, ast.ImportFrom))]
    rest = [s for s in statements if s not in imports and not _is_docstring_or_seed(s)]
    backward = next((s for s in reversed(rest) if _backward_call(s)), None)
    before_backward = rest[: rest.index(backward)] if backward else rest
    making = [
        i for i, s in enumerate(before_backward) if isinstance(s, ast.Assign) and _bound([s]) & set(trainable)
    ]
    split = making[-1] + 1 if making else 0
    setup = rest[:split] + [s for s in rest[split:] if isinstance(s, _DEFINITIONS)]
    step = [s for s in rest if s not in setup]

    def text(statement: ast.stmt) -> str:
        call = _backward_call(statement) if statement is backward else None
        if call and not isinstance(call.value, ast.Name):
            assert isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Call)
            arguments = ", ".join(map(ast.unparse, [*statement.value.args, *statement.value.keywords]))
            return f"loss = {ast.unparse(call.value)}\nloss.backward({arguments})"
        first = min(node.lineno for node in (statement, *getattr(statement, "decorator_list", ())))
        block = lines[first - 1 : statement.end_lineno]
        shares_a_line = any(
            o is not statement and first <= o.lineno <= first + len(block) - 1 for o in statements
        )
        return ast.unparse(statement) if shares_a_line else textwrap.dedent("\n".join(block))

    step_text = [text(statement) for statement in step]
    if rebound := _bound(step) & _bound(setup):
        step_text.insert(0, f"nonlocal {', '.join(sorted(rebound))}")
    call = _backward_call(backward) if backward else None
    if call:
        step_text.append(f"return {call.value.id if isinstance(call.value, ast.Name) else 'loss'}")
    else:
        step_text.append(f"return None  # {DRAFT_MARK}: call backward, and return the loss")
    made = _bound(setup)
    leaves = [
        name if kind == "leaf" else f"*{name}.parameters()"
        for name, kind in trainable.items()
        if name in made
    ]
    result = f'return {{"leaves": [{", ".join(leaves)}], "step": step}}'
    result += "" if leaves else f"  # {DRAFT_MARK}: make the leaves before `step`, and list them"
    body = [*map(text, setup), "", "def step():", textwrap.indent("\n".join(step_text), "    "), "", result]
    import_text = dict.fromkeys([*map(text, imports), "import torch"])
    step_lines = {line for s in step for line in range(s.lineno, (s.end_lineno or s.lineno) + 1)}
    return Shape("\n".join(import_text), textwrap.indent("\n".join(body), "    "), step_lines)


def _flatten(body: list[ast.stmt]) -> list[ast.stmt]:
    """Opens the `__main__` guard, and a final call of a `main()` that takes no arguments."""
    flat: list[ast.stmt] = []
    for statement in body:
        is_guard = isinstance(statement, ast.If) and ast.unparse(statement.test) == "__name__ == '__main__'"
        flat += statement.body if isinstance(statement, ast.If) and is_guard else [statement]
    for function in (s for s in flat if isinstance(s, ast.FunctionDef) and not s.decorator_list):
        if ast.unparse(flat[-1]) == f"{function.name}()" and not ast.unparse(function.args):
            inner = [s for s in function.body if not isinstance(s, (ast.Return, ast.Global))]
            return [s for s in flat[:-1] if s is not function] + inner
    return flat


def _is_docstring_or_seed(statement: ast.stmt) -> bool:
    if not isinstance(statement, ast.Expr):
        return False
    return isinstance(statement.value, ast.Constant) or ast.unparse(statement).startswith(
        "torch.manual_seed("
    )


def _backward_call(statement: ast.stmt) -> ast.Attribute | None:
    if isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Call):
        function = statement.value.func
        if isinstance(function, ast.Attribute) and function.attr == "backward":
            return function
    return None


def _bound(statements: Iterable[ast.stmt]) -> set[str]:
    nodes = (node for s in statements if not isinstance(s, _DEFINITIONS) for node in ast.walk(s))
    return {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
