import re

import pytest
from support.sample_corpus import VIEW_ERROR, version_error

from gradcase.base.torch_errors import normalise, pattern_for


@pytest.mark.parametrize("message", [version_error(), VIEW_ERROR])
def test_one_error_reads_alike_on_every_release(message):
    later = message.replace("Backward0", "").replace("torch.Float", "torch.cuda.Half").replace("4, 4", "9")
    assert normalise(later) == normalise(message)
    assert re.search(pattern_for(message), later)
    assert re.search(pattern_for(later), message)


def test_another_operator_is_another_error():
    assert normalise(version_error("TanhBackward0")) != normalise(version_error())
    assert not re.search(pattern_for(version_error("TanhBackward0")), version_error())
