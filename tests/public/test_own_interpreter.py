"""`explain`, `fix` and `match` with an environment of the user's, on whichever system this is.

GRADCASE_TEST_ENVIRONMENT names the folder of one that has torch. On macOS and Windows, which have no pinned
releases, that is the only way to run these.
"""

import json
import os

import pytest
from support import gradcase
from support.explaining import BUG, script, written_lines

from gradcase.environments.pinned import pinned_python

GIVEN = os.environ.get("GRADCASE_TEST_ENVIRONMENT")
pytestmark = [] if GIVEN else [pytest.mark.real]

WITH_WORKERS = """\
import torch

class Halving(torch.utils.data.Dataset):
    def __init__(self):
        self.rows = torch.ones(2, 2)

    def __len__(self):
        return 2

    def __getitem__(self, index):
        return self.rows[index].div_(2)

if __name__ == "__main__":
    options = {"num_workers": 1, "persistent_workers": True, "multiprocessing_context": "spawn"}
    loader = torch.utils.data.DataLoader(Halving(), **options)
    print([list(loader) for _ in range(2)])
"""
TRAINING = """\
import torch
from blocks import block
layer = torch.nn.Linear(2, 2)
for step in range(3):
    block(layer(torch.ones(2))).sum().backward()
    torch.save(layer.state_dict(), "weights.pt")
"""
BLOCKS = b"def block(x):\r\n    y = x.exp()\r\n    y += 1\r\n    return y\r\n"


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "my rüns").mkdir()
    return tmp_path / "my rüns"


def run(command, folder, *words):
    environment = GIVEN or pinned_python("1.10").executable.parents[1]
    return gradcase(command, "--python", environment, "--json", *words, cwd=folder, timeout=600)


def test_explain_names_the_line_and_match_takes_its_traceback(folder):
    path = script(folder, BUG)
    finished = run("explain", folder, "train.py")
    (finding,) = json.loads(finished.stdout)["findings"]
    assert finding["write"] == {"file": str(path), "line": 4, "source": "y += 1"}
    assert (finished.returncode, finding["inside"]) == (1, None)
    assert "guest" not in finished.stderr
    (folder / "error.txt").write_text(finished.stderr, encoding="utf-8")
    assert json.loads(gradcase("match", "--json", "error.txt", cwd=folder).stdout)["matches"]


def test_explain_follows_a_spawned_worker(folder):
    script(folder, WITH_WORKERS)
    assert written_lines(run("explain", folder, "train.py")) == [11]


def test_fix_patches_a_module_and_leaves_the_other_files_alone(folder):
    script(folder, TRAINING)
    (folder / "blocks.py").write_bytes(BLOCKS)
    (folder / "weights.pt").write_text("mine")
    finished = run("fix", folder, *["--unconfined"] * (os.name == "nt"), "--write", "train.py")
    document = json.loads(finished.stdout)
    assert (document["outcome"], finished.returncode) == ("verified", 0), finished.stderr
    assert document["diff"].startswith("--- a/blocks.py\n")
    assert (folder / "blocks.py").read_bytes() == BLOCKS.replace(b"y += 1", b"y = y + 1")
    assert (folder / "weights.pt").read_text() == "mine"
