"""Loads gradcase, and nothing else of the host's, into each Python that `gradcase explain` starts.

This folder is put on PYTHONPATH. So Python itself runs the script, exactly as it always does, and the
script's child processes, such as the ranks of torchrun, are traced too.
"""

import importlib.machinery
import importlib.util
import os
import sys
from typing import Any

OLDEST_PYTHON = (3, 8)


def load(spec: Any) -> None:
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)


def main() -> None:
    here = os.path.dirname(__file__)
    sys.path[:] = [entry for entry in sys.path if entry != here]
    if sys.version_info >= OLDEST_PYTHON and "GRADCASE_EXPLAIN" in os.environ:
        package = os.path.join(os.path.dirname(os.path.dirname(here)), "__init__.py")
        load(importlib.util.spec_from_file_location("gradcase", package))
        importlib.import_module("gradcase.tracer.launch").wait_for_torch()
    shadowed = importlib.machinery.PathFinder.find_spec("sitecustomize")
    if shadowed is not None:
        load(shadowed)


main()
