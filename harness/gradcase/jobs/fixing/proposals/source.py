"""One Python file as a syntax tree that keeps its formatting, and the edits that every proposal needs."""

from __future__ import annotations

import functools
import re
from typing import Any, Iterator, Mapping, Sequence, TypeVar, Union

import libcst as cst
from libcst.metadata import MetadataWrapper, ParentNodeProvider, PositionProvider

Node = TypeVar("Node", bound=cst.CSTNode)
Changes = Mapping[Any, Union[cst.CSTNode, Sequence[cst.BaseStatement]]]
_IMPORTED = {"torch": "torch.", "copy": "copy.deepcopy("}
ATOMS = (cst.Name, cst.Attribute, cst.Subscript, cst.Call, cst.BaseNumber)


class Source:
    def __init__(self, content: bytes) -> None:
        wrapper = MetadataWrapper(cst.parse_module(content), unsafe_skip_copy=True)
        self.module = wrapper.module
        self._positions = wrapper.resolve(PositionProvider)
        self._parents = wrapper.resolve(ParentNodeProvider)

    def code(self, node: cst.CSTNode) -> str:
        return self.module.code_for_node(node)

    def covers(self, node: cst.CSTNode, line: int) -> bool:
        return self._positions[node].start.line <= line <= self._positions[node].end.line

    def line_of(self, node: cst.CSTNode) -> int:
        return self._positions[node].start.line

    def statements_at(self, line: int) -> list[cst.BaseSmallStatement]:
        statements = inside(self.module, cst.BaseSmallStatement)  # type: ignore[type-abstract]
        return [each for each in statements if self.covers(each, line)]

    def parent(self, node: cst.CSTNode) -> cst.CSTNode | None:
        return self._parents.get(node)

    def enclosing(self, node: cst.CSTNode, kind: type[Node]) -> Iterator[Node]:
        """The innermost first."""
        while (outer := self.parent(node)) is not None:
            node = outer
            if isinstance(node, kind):
                yield node

    def whole_line(self, statement: cst.CSTNode) -> cst.SimpleStatementLine | None:
        """None for the body of `if x: y`, beside which no statement can be put."""
        line = self.parent(statement)
        return line if isinstance(line, cst.SimpleStatementLine) else None

    def following(self, statement: cst.CSTNode) -> Sequence[cst.BaseStatement]:
        block = self.parent(statement)
        body = list(block.body) if isinstance(block, (cst.Module, cst.IndentedBlock)) else []
        return body[body.index(statement) + 1 :] if statement in body else []  # type: ignore[arg-type]

    def expression(self, code: str) -> cst.BaseExpression:
        return cst.parse_expression(self._in_its_words(code), self.module.config_for_parsing)

    def statement(self, code: str) -> cst.BaseStatement:
        newline = self.module.default_newline
        code = self._in_its_words(code).replace("\n", newline).replace("\t", self.module.default_indent)
        return cst.parse_statement(code + newline, self.module.config_for_parsing)

    def before(self, line: cst.SimpleStatementLine | cst.For, code: str) -> list[cst.BaseStatement]:
        """The comments above `line` stay on top."""
        return [
            self.statement(code).with_changes(leading_lines=line.leading_lines),
            line.with_changes(leading_lines=[]),
        ]

    def within(self, line: cst.SimpleStatementLine, context: str) -> cst.BaseStatement:
        block = cst.IndentedBlock([line.with_changes(leading_lines=[])])
        return cst.With([cst.WithItem(self.expression(context))], block, leading_lines=line.leading_lines)

    def edited(self, changes: Changes) -> bytes:
        module = changed(self.module, changes)
        for name, use in _IMPORTED.items():
            if not self._imports(name) and module.code.count(use) > self.module.code.count(use):
                body = list(module.body)
                first = next((at for at, line in enumerate(body) if _is_plain_import(line)), 0)
                module = module.with_changes(
                    body=[*body[:first], self.statement(f"import {name}"), *body[first:]]
                )
        return module.bytes

    def _in_its_words(self, code: str) -> str:
        """For a file with `import torch as th`."""
        aliases = (alias for each in inside(self.module, cst.Import) for alias in each.names)
        alias = next((each.evaluated_alias for each in aliases if each.evaluated_name == "torch"), None)
        return re.sub(r"(?<![\w.])torch\.", f"{alias}.", code) if alias else code

    def _imports(self, name: str) -> bool:
        aliases = (
            alias for each in inside(self.module, cst.Import) for alias in each.names if not alias.asname
        )
        return any(alias.evaluated_name.partition(".")[0] == name for alias in aliases)


def _is_plain_import(line: cst.CSTNode) -> bool:
    imports = (
        [*inside(line, cst.Import), *inside(line, cst.ImportFrom)]
        if isinstance(line, cst.SimpleStatementLine)
        else []
    )
    return bool(imports) and not any(name.value == "__future__" for name in inside(line, cst.Name))


def inside(node: cst.CSTNode, kind: type[Node]) -> list[Node]:
    """The node itself too, and outer ones first."""
    return [each for each in _nodes(node) if isinstance(each, kind)]


@functools.lru_cache(maxsize=64)
def _nodes(root: cst.CSTNode) -> list[cst.CSTNode]:
    nodes = []

    class Collector(cst.CSTVisitor):
        def on_visit(self, node: cst.CSTNode) -> bool:
            nodes.append(node)
            return True

    root.visit(Collector())
    return nodes


def changed(tree: Node, changes: Changes) -> Node:
    class Replacer(cst.CSTTransformer):
        def on_leave(self, original_node, updated_node):  # type: ignore[no-untyped-def]  # noqa: ANN001, ANN202
            new = changes.get(original_node, updated_node)
            return new if isinstance(new, cst.CSTNode) else cst.FlattenSentinel(new)

    return cst.ensure_type(tree.visit(Replacer()), type(tree))


def called(call: cst.Call) -> str:
    function = call.func
    return (
        function.attr.value
        if isinstance(function, cst.Attribute)
        else function.value
        if isinstance(function, cst.Name)
        else ""
    )


def cloned(expression: cst.BaseExpression) -> cst.Call:
    if not isinstance(expression, ATOMS) and not expression.lpar:
        expression = expression.with_changes(lpar=[cst.LeftParen()], rpar=[cst.RightParen()])
    return cst.Call(cst.Attribute(expression, cst.Name("clone")))


def with_arguments(call: cst.Call, arguments: Sequence[cst.Arg]) -> cst.Call:
    """The last one ends as the call's last did, with or without a comma."""
    if not arguments:
        return call.with_changes(args=[])
    last = call.args[-1] if call.args else arguments[-1]
    others = [
        each
        if each is not last
        else each.with_changes(comma=cst.MaybeSentinel.DEFAULT, whitespace_after_arg=cst.SimpleWhitespace(""))
        for each in arguments[:-1]
    ]
    return call.with_changes(
        args=[
            *others,
            arguments[-1].with_changes(comma=last.comma, whitespace_after_arg=last.whitespace_after_arg),
        ]
    )


def keyword(name: str, value: cst.BaseExpression) -> cst.Arg:
    tight = cst.SimpleWhitespace("")
    return cst.Arg(value, cst.Name(name), cst.AssignEqual(tight, tight))
