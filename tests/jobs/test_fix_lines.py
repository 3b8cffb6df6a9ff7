"""`fix` names lines as they are in the user's file, whatever its earlier patches have moved."""

import json
import random

import pytest
from support import gradcase

from gradcase.jobs.fixing.lines import origin


@pytest.mark.parametrize("seed", range(20))
def test_every_line_is_traced_back_through_moves_copies_and_rewrites(seed):
    draw = random.Random(seed)
    before = [f"{name * 5} += step({at})" for at, name in enumerate("abcdefghijkl", 1)]
    after = list(enumerate(before, 1))
    rewritten, copied = draw.sample(range(12), 2)
    after.insert(draw.randrange(12), after[copied])
    after = [(at, "  " + text.replace("+=", "= 1 +") if at == rewritten + 1 else text) for at, text in after]
    after.insert(draw.randrange(12), after.pop(draw.randrange(12)))
    old, new = "\n".join(before).encode(), "\r\n".join(text for _, text in after).encode()
    assert [origin(old, new, line) for line in range(1, 14)] == [at for at, _ in after]


TWO_WRITES = """\
import torch
w = torch.ones(3, requires_grad=True)
(w * w).sum().backward()
w -= 0.1 * w.grad
h = w.sigmoid()
other = h
h += 1
(h * other).sum().backward()
print(w.grad)
"""


@pytest.mark.real
def test_the_second_write_has_its_own_line_though_the_first_patch_adds_one(tmp_path):
    (tmp_path / "train.py").write_text(TWO_WRITES)
    finished = gradcase("fix", "--torch", "1.10", "--json", "train.py", cwd=tmp_path)
    answer = json.loads(finished.stdout)
    assert "The write at train.py:7 has more than one meaning" in answer["reason"]
    assert len(answer["choices"]) == 2
    for choice in answer["choices"]:
        assert "+with torch.no_grad():" in choice["diff"]
        assert choice["meaning"].startswith("The write at train.py:7 ")
