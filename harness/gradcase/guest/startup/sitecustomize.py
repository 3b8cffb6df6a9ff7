"""Starts an instrument in each Python that runs a user's script.

This folder is put on PYTHONPATH. So Python itself runs the script, exactly as it always does, and the
script's child processes, such as the ranks of torchrun, can get the instrument too.
"""

import importlib.machinery
import importlib.util
import os
import sys
from typing import Any

OLDEST_PYTHON = (3, 8)


def main() -> None:
    here = os.path.dirname(__file__)
    sys.path[:] = [entry for entry in sys.path if entry != here]
    sys.path += filter(None, os.environ.get("GRADCASE_PROJECT_PATH", "").split(os.pathsep))
    if sys.version_info >= OLDEST_PYTHON and "GRADCASE_GUEST" in os.environ:
        boot: dict[str, Any] = {
            "__name__": "boot",
            "__file__": os.path.join(os.path.dirname(here), "boot.py"),
        }
        with open(boot["__file__"], "rb") as source:
            exec(compile(source.read(), source.name, "exec"), boot)
        boot["load_package"]()
        importlib.import_module("gradcase.wire.journal").start_instrument()
    shadowed = importlib.machinery.PathFinder.find_spec("sitecustomize")
    if shadowed is not None and shadowed.loader is not None:
        module = sys.modules[shadowed.name] = importlib.util.module_from_spec(shadowed)
        shadowed.loader.exec_module(module)


main()
