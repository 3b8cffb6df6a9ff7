"""Comparing what two runs printed."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gradcase.numbers.texts import line_up_texts
from gradcase.wire.numbers import PRINTED


def differences(new, old):
    return [gap.how for gap in line_up_texts({PRINTED: new}, {PRINTED: old}, 1) if gap.distance]


@pytest.mark.parametrize(
    ("new", "old"),
    [
        ("2026-01-02 10:11:12,130 loss 0.1235", "2026-01-03 10:12:00,001 loss 0.1234"),
        ("torch 2.13.0+cpu took 1.5s at 31.2it/s", "torch 1.10.2 took 0.25s at 8it/s"),
        ("tensor([ 1.50, -2.00], grad_fn=<AddBackward0>)", "tensor([1.50, -2.00], grad_fn=<CopySlices>)"),
        ("ReLU()", "ReLU(inplace=True)"),
        ("\x1b[32mrank 1: 0.5\x1b[0m\nrank 0: 0.7", "rank 0: 0.7\nrank 1: 0.5"),
    ],
)
def test_what_is_no_difference(new, old):
    assert not differences(new, old)


@pytest.mark.parametrize(
    ("new", "old", "how"),
    [
        ("10:11:12 val 34.1", "10:11:13 val 8.2", "is 34.1, and was 8.2"),
        ("correct: 7.", "correct: 8.", "is 7., and was 8."),
        ("1,3e-09,nan", "1,3e-09,0.5", "is nan, and was 0.5"),
        ("a=0.5,b=3e-09", "a=0.5,b=1e-09", "is 3e-09, and was 1e-09"),
        ("label cat", "label dog", "is missing"),
    ],
)
def test_what_is_one(new, old, how):
    assert differences(new, old) == [how]


@given(st.text(), st.text())
def test_any_text_can_be_compared(new, old):
    assert all(differences(new, old))
    assert not differences(old + "\n", old)
