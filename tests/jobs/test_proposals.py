"""Candidate patches as text. Whether they are right is for the runs to say."""

import pytest

from gradcase.jobs.fixing.proposals import copies, writes
from gradcase.jobs.fixing.proposals.source import Source
from gradcase.jobs.new.branches import side_by_side


def first_patch(patch, text, *details):
    source = Source(text.encode())
    statement = source.statements_at(text.count("\n") + 1)[-1]
    return source.edited(next(patch(source, statement, *details))).decode()


@pytest.mark.parametrize(
    ("line", "patched"),
    [
        ("x -= a - b  # why", "x = x - (a - b)  # why"),
        ("x /= a * b", "x = x / (a * b)"),
        ("if ok: x += a * b", "if ok: x = x + a * b"),
        ("x.mul_(2).add_(1)", "x = x.mul(2).add(1)"),
        ("y = F.relu(x, inplace=True)", "y = F.relu(x)"),
        ("torch.add(a, b, out=c)", "c = torch.add(a, b)"),
        ("torch.relu_(x)", "x = torch.relu(x)"),
        ("x.copy_(a + b)", "x = (a + b).clone()"),
        ("from torch import nn\nx.zero_()", "import torch\nfrom torch import nn\nx = torch.zeros_like(x)"),
    ],
)
def test_the_out_of_place_form(line, patched):
    assert first_patch(writes.out_of_place, line) == patched


def test_a_new_block_keeps_the_files_tabs_newlines_and_comments():
    text = "import torch\r\nfor w in ws:\r\n\t# update\r\n\tw -= w.grad"
    assert first_patch(writes.without_grad, text) == text.replace(
        "\tw -=", "\twith torch.no_grad():\r\n\t\tw -="
    )


def test_the_written_tensor_is_the_first_operand_to_be_copied():
    assert (
        first_patch(copies.of_operands, "y = w * h[t] + h[0]", ["h"]) == "y = w * h[t].clone() + h[0].clone()"
    )


def test_a_fix_is_drafted_beside_its_fault():
    faulty = "    for _ in steps:\n        w -= w.grad\n        log(w)"
    fixed = faulty.replace("w -=", "with no_grad():\n            w -=") + "\n    done()"
    assert side_by_side(faulty, fixed).split("\n") == [
        "    for _ in steps:",
        "        if fixed:",
        "            with no_grad():",
        "                w -= w.grad",
        "        else:",
        "            w -= w.grad",
        "        log(w)",
        "    if fixed:",
        "        done()",
    ]
