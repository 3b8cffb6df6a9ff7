import subprocess

import pytest
from support import ROOT

from gradcase.environments.pinned import pinned_python

# CUDA's fused kernel is stood in for by one that draws another mask too.
PROGRAM = """
import torch
from gradcase.guest.record.dropout import share_masks
from gradcase.guest.torch_api.patches import Patches

fused = torch._VF.dropout = lambda x, p, train: x * (torch.rand_like(x) < 1 - p) / (1 - p) if train else x
x = torch.zeros(1000, requires_grad=True)

def dropped(inplace):
    torch.manual_seed(0)
    return torch.nn.Dropout(0.5, inplace)(x.exp())

with Patches() as patches:
    share_masks(patches, "cpu")
    assert torch.equal(dropped(False), dropped(True))
    assert torch._VF.dropout is fused
    dropped(False).sum().backward()
    try:
        dropped(True).sum().backward()
    except RuntimeError as error:
        print(error)
assert not torch.equal(dropped(False), dropped(True))
"""


@pytest.mark.real
@pytest.mark.parametrize("release", ["1.9", "2.13"])
def test_dropout_gets_one_mask_and_still_writes_where_it_did(release):
    python = pinned_python(release)
    variables = {**python.variables, "PYTHONPATH": str(ROOT / "harness")}
    printed = subprocess.check_output([python.executable, "-B", "-c", PROGRAM], env=variables, text=True)
    assert "is at version 1; expected version 0" in printed
