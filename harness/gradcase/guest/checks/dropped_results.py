"""A method that has an in-place twin is called as though it were that twin, and its result is dropped."""

from __future__ import annotations

import ast

import torch

from gradcase.guest.checks.findings import on, spoilt_values
from gradcase.guest.observe import statements, syntax, values
from gradcase.guest.observe.events import Begin
from gradcase.guest.observe.frames import capture
from gradcase.guest.observe.stream import Stream

SUBJECT = "dropped results"


@on(Begin)
def warn(begin: Begin, stream: Stream) -> None:
    statement, frame = begin
    call = statement.node.value if isinstance(statement.node, ast.Expr) else None
    if not isinstance(call, ast.Call) or not isinstance(call.func, ast.Attribute):
        return
    method, receiver = call.func.attr, call.func.value
    tensor = values.nearest_value(receiver, frame)
    has_twin = hasattr(torch.Tensor, f"{method}_") and hasattr(torch.Tensor, method)
    if not has_twin or not values.is_a(tensor, torch.Tensor) or not syntax.aliased(receiver):
        return
    # Code that only times a call, or sees whether it raises, has it in a block of its own.
    name, in_function = (
        syntax.root_name(receiver),
        statements.in_scope(frame.f_code.co_filename, statement.scope),
    )
    later = [each for each in in_function if each.lines.start > statement.lines.start]
    is_read_later = any(name in map(syntax.root_name, syntax.reads(each)) for each in later)
    is_timed = bool(statement.loops) and getattr(statement.loops[-1], "body", ()) == [statement.node]
    is_a_part = isinstance(receiver, (ast.Subscript, ast.Attribute)) or name in syntax.loop_variables(
        statement
    )
    if (is_read_later or is_a_part) and not statement.is_guarded and (is_a_part or not is_timed):
        summary = f"{method}() returns a new tensor and leaves this one as it is, and its result is dropped"
        advice = f"Assign the result, or call {method}_()."
        stack = capture(frame, whole=True)

        def conclude() -> None:
            stream.report(spoilt_values("lost-write", summary, advice, stack, is_certain=False))

        stream.after(SUBJECT, frame, statement, conclude)
