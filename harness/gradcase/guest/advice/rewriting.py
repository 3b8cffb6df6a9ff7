"""The out-of-place form of a line that writes in place."""

from __future__ import annotations

import ast
import linecache
import re
from typing import Collection

from gradcase.base.places import Place
from gradcase.guest.observe import statements

_SYMBOLS = {
    ast.Add: "+",
    ast.Sub: "-",
    ast.Mult: "*",
    ast.Div: "/",
    ast.FloorDiv: "//",
    ast.Mod: "%",
    ast.Pow: "**",
    ast.BitAnd: "&",
    ast.BitOr: "|",
    ast.BitXor: "^",
    ast.LShift: "<<",
    ast.RShift: ">>",
}
_ATOMS = (ast.Name, ast.Attribute, ast.Subscript, ast.Call, ast.Constant)
# These methods have no twin without the underscore.
_REPLACEMENTS = {
    "zero_": "torch.zeros_like({tensor})",
    "fill_": "torch.full_like({tensor}, {arguments})",
    "copy_": "({arguments}).clone()",
}
_NO_TWIN = {
    "normal_",
    "uniform_",
    "random_",
    "exponential_",
    "bernoulli_",
    "fill_diagonal_",
    "set_",
    "resize_",
}
_VIEWS = (
    "view",
    "reshape",
    "narrow",
    "select",
    "squeeze",
    "unsqueeze",
    "transpose",
    "permute",
    "t",
    "flatten",
    "detach",
)
_LONGEST = 120


def out_of_place(write: Place, methods: Collection[str | None]) -> str | None:
    """Code to put in the line's stead, if there is an evident one. `methods` are those seen to write."""
    text = "".join(linecache.getlines(write.file))
    statement = statements.at(write.file, write.line)
    if not statement or not isinstance(statement.node, (ast.AugAssign, ast.Assign, ast.Expr, ast.Return)):
        return None
    code = _Rewriter(text, methods).statement(statement.node)
    if not code or code == "...":  # which stands for a statement with a comment inside
        return None
    return code if len(code) <= _LONGEST and not re.search(r"\.data\b", code) else None


def shared_target(write: Place) -> str | None:
    """Why the write seems meant for another name. Only for a line that `out_of_place` could rewrite."""
    statement = statements.at(write.file, write.line)
    assert statement
    name, scope = _written_name(statement.node), statement.scope
    if any(isinstance(loop, ast.For) and name in _names(loop.target) for loop in statement.loops):
        return f"`{name}` is the variable of a loop"
    bindings = [
        node
        for node in ast.walk(scope)
        if isinstance(node, ast.Assign)
        and node.lineno < write.line
        and name in _names(node.targets[0], ast.Store)
    ]
    if bindings:
        value = max(bindings, key=lambda node: node.lineno).value
        is_view = (
            isinstance(value, (ast.Name, ast.Attribute, ast.Subscript))
            or getattr(getattr(value, "func", None), "attr", "") in _VIEWS
        )
        return f"`{name}` is another name or a view of a tensor" if is_view else None
    return (
        f"`{name}` comes from outside the function" if name and isinstance(scope, ast.FunctionDef) else None
    )


def _written_name(statement: ast.stmt) -> str | None:
    """The variable that the out-of-place form would bind anew."""
    node = statement.targets[0] if isinstance(statement, ast.Assign) else getattr(statement, "target", None)
    if isinstance(statement, ast.Assign) and not isinstance(node, ast.Subscript):
        return None
    if isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Call):
        node = getattr(statement.value.func, "value", None)
        if getattr(node, "id", "") in ("torch", "F", "functional"):
            node = next(iter(statement.value.args), None)
    return getattr(node.value if isinstance(node, ast.Subscript) else node, "id", None)


def _names(node: ast.AST, use: type = ast.AST) -> set[str]:
    return {each.id for each in ast.walk(node) if isinstance(each, ast.Name) and isinstance(each.ctx, use)}


class _Rewriter:
    def __init__(self, text: str, methods: Collection[str | None]) -> None:
        self._text = text
        self._methods = methods

    def statement(self, node: ast.stmt) -> str | None:
        if "__setitem__" in self._methods:
            return self._copy_first(node)
        if isinstance(node, ast.AugAssign) and any(str(name).startswith("__i") for name in self._methods):
            return self._operator(node)
        calls = [call for call in ast.walk(node) if isinstance(call, ast.Call) and self._writes(call)]
        return self._call(node, calls[0]) if len(calls) == 1 else None

    def _source(self, node: ast.AST) -> str:
        source = re.sub(r"\s*\n\s*", " ", ast.get_source_segment(self._text, node) or "")
        return "..." if "#" in source else source.replace("( ", "(").replace(", )", ")").replace(" )", ")")

    def _copy_first(self, node: ast.stmt) -> str | None:
        target = node.targets[0] if isinstance(node, ast.Assign) else getattr(node, "target", None)
        if not isinstance(target, ast.Subscript) or not _is_assignable(target.value):
            return None
        tensor = self._source(target.value)
        value = getattr(node, "value", node)
        if not any(ast.dump(each) == ast.dump(target.value) for each in ast.walk(value)):
            return f"{tensor} = {tensor}.clone(); {self._source(node)}"
        # The right-hand side may save the tensor, so the copy must come after it.
        part, computed = self._source(target), self._source(value)
        if isinstance(node, ast.AugAssign):
            computed = (self._operator(node) or "")[len(f"{part} = ") :]
        is_whole = computed and not computed.endswith(("...", "(...)"))
        return (
            f"new_values = {computed}; {tensor} = {tensor}.clone(); {part} = new_values" if is_whole else None
        )

    def _operator(self, node: ast.AugAssign) -> str | None:
        target, value = self._source(node.target), self._source(node.value)
        if value == "..." or len(value) > _LONGEST // 2:
            value = f"{self._source(node.value.func)}(...)" if isinstance(node.value, ast.Call) else "..."
        if not isinstance(node.value, _ATOMS):
            value = f"({value})"
        symbol = _SYMBOLS.get(type(node.op))
        return symbol and f"{target} = {target} {symbol} {value}"

    def _writes(self, call: ast.Call) -> bool:
        name = getattr(call.func, "attr", "")
        if None not in self._methods:
            return name in self._methods
        return name.endswith("_") or any(keyword.arg in ("out", "inplace") for keyword in call.keywords)

    def _call(self, statement: ast.stmt, call: ast.Call) -> str | None:
        rewritten = self._pure_call(call)
        if rewritten is None:
            return None
        target, pure = rewritten
        if isinstance(statement, ast.Expr) and statement.value is call:
            return f"{self._source(target)} = {pure}" if target and _is_assignable(target) else None
        return self._source(statement).replace(self._source(call), pure, 1)

    def _pure_call(self, call: ast.Call) -> tuple[ast.expr | None, str] | None:
        """What the call writes to, and a call that returns the result as a new tensor."""
        kept = [keyword for keyword in call.keywords if keyword.arg not in ("out", "inplace")]
        keywords = [f"{each.arg}=" if each.arg else "**" for each in kept]
        arguments = ", ".join(
            [
                *map(self._source, call.args),
                *(key + self._source(each.value) for key, each in zip(keywords, kept)),
            ]
        )
        function = self._source(call.func)
        first = call.args[0] if call.args else None
        if len(kept) < len(call.keywords):
            target = next((keyword.value for keyword in call.keywords if keyword.arg == "out"), first)
            return target, f"{function}({arguments})"
        assert isinstance(call.func, ast.Attribute)
        name, receiver = call.func.attr, call.func.value
        if name in _NO_TWIN or name.startswith("_") or ".init." in f".{function}":
            return None
        if name not in self._methods:
            return first, f"{function[:-1]}({arguments})"
        template = _REPLACEMENTS.get(name, "{tensor}.{twin}({arguments})")
        if name == "copy_" and isinstance(first, _ATOMS):
            template = "{arguments}.clone()"
        return receiver, template.format(tensor=self._source(receiver), twin=name[:-1], arguments=arguments)


def _is_assignable(node: ast.expr) -> bool:
    return isinstance(node, (ast.Name, ast.Attribute))
