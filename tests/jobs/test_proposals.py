"""Candidate patches as text. Whether they are right is for the runs to say."""

import pytest

from gradcase.jobs.fixing.proposals import configuration, copies, intent, step_order, writes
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


@pytest.mark.parametrize(
    ("text", "is_for_others"),
    [
        ("def f(x):\n    x += 1  # here\n    print(x)", True),
        ("def f(x):\n    x += 1  # here\n    return x\ny = f(a)", False),
        ("def f(x):\n    x += 1  # here\n    return x\nf(a)", True),
        ("def f_(x):\n    return x.add_(1)  # here", True),
        ("def f(x):\n    x = x.exp()\n    x += 1  # here\n    x.sum().backward()", False),
        ("xy = out[:2]\nxy += 3  # here\nxy *= 2\nuse(out)", True),
        ("for row in batch:\n    row[0] = 1  # here", True),
        ("for t in steps:\n    use(h)\n    h += t  # here", False),
    ],
)
def test_structure_says_whether_a_write_is_for_other_names(text, is_for_others):
    source = Source(text.encode())
    (statement,) = source.statements_at(text.partition("# here")[0].count("\n") + 1)
    assert intent.is_for_others(source, statement) == is_for_others


@pytest.mark.parametrize(
    ("text", "patched"),
    [
        (
            '\ufeff{"type": "Dropout", "inplace" : true}\r\n',
            '\ufeff{"type": "Dropout", "inplace" : false}\r\n',
        ),
        ("relu:\n  inplace: yes\ndropout:\n  inplace: Yes", "relu:\n  inplace: yes\ndropout:\n  inplace: No"),
        ("act = dict(fast=True, bias=True)", "act = dict(fast=False, bias=True)"),
        ("    use_inplace: bool = True", "    use_inplace: bool = False"),
    ],
)
def test_a_flag_in_a_configuration(text, patched):
    assert next(configuration.flags_off(text.encode(), ["fast"], "dropout")).decode() == patched


def repeated(*lines):
    """The last line is the backward pass."""
    source = Source("\n".join(lines).encode())
    backward = source.whole_line(source.statements_at(len(lines))[0])
    return [
        source.edited(each).decode().split("\n") for each in step_order.forward_again(source, backward, None)
    ]


def test_a_forward_pass_is_moved_unless_another_loss_needs_it():
    lines = ["out = D(fake)", "g = f(out)", "d = h(out)", "d.backward()", "opt.step()", "g.backward()"]
    assert repeated(*lines)[-1] == [*lines[:1], *lines[2:5], *lines[:2], lines[5]]


@pytest.mark.parametrize(
    ("forward", "first", "again"),
    [
        (
            ["out = D(G(torch.randn(4)))"],
            ["drawn = torch.randn(4)", "out = D(G(drawn))"],
            ["out = D(G(drawn))"],
        ),
        (
            ["out = D(noise(drawn), np.random.rand())"],
            ["drawn_2 = noise(drawn)", "drawn_3 = np.random.rand()", "out = D(drawn_2, drawn_3)"],
            ["out = D(drawn_2, drawn_3)"],
        ),
        (
            ["with autocast():", "    z = torch.randn(4)", "    out = D(z)"],
            ["with autocast():", "    z = torch.randn(4)", "    out = D(z)"],
            ["with autocast():", "    out = D(z)"],
        ),
        (
            ["with autocast():", "    z = torch.randn(4)", "    z = 2 * z", "    out = D(z)"],
            [
                "with autocast():",
                "    drawn = torch.randn(4)",
                "    z = drawn",
                "    z = 2 * z",
                "    out = D(z)",
            ],
            ["with autocast():", "    z = drawn", "    z = 2 * z", "    out = D(z)"],
        ),
    ],
)
def test_a_repeated_line_keeps_its_random_numbers(forward, first, again):
    helper, update = "def noise(n): return torch.rand(n)", ["h(out).backward()", "opt.step()"]
    patches = repeated(helper, *forward, *update, "f(out).backward()")
    assert patches[0] == [helper, *first, *update, *again, "f(out).backward()"]


@pytest.mark.parametrize(
    "forward",
    [
        ["out = D([torch.randn(n) for n in sizes])"],
        ["with autocast():", "    z = torch.randn(4)", "    z += 1", "    out = D(z)"],
    ],
)
def test_a_draw_that_one_variable_cannot_keep_is_left_in_its_line(forward):
    lines = ["import torch", *forward, "h(out).backward()", "opt.step()"]
    patches = repeated(*lines, "f(out).backward()")
    assert {tuple(each) for each in patches} == {(*lines, *forward, "f(out).backward()")}


def test_a_sum_is_never_repeated_without_its_start():
    lines = ["loss = first(x)", "loss += second(x)", "log(loss)", "opt.step()", "loss.backward()"]
    assert {tuple(each[4:-1]) for each in repeated(*lines)} == {tuple(lines[:2])}


def test_neither_a_carried_state_nor_an_environment_is_started_again():
    lines = [
        "h = net(x)",
        "while on:",
        " y = head(h)",
        " x = env.step(y)",
        " h = net(x)",
        " opt.step()",
        " f(y, x).backward()",
    ]
    patches = repeated(*lines)
    assert patches
    assert all(sum("net(x)" in line or "env.step" in line for line in each) == 3 for each in patches)


def test_a_repeated_index_adds_every_term():
    assert (
        first_patch(writes.adding_every_term, "t[i] += v[j]") == "t.index_put_((i,), v[j], accumulate=True)"
    )
