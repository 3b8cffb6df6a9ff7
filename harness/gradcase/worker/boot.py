"""Run as a script: loads gradcase into an environment that has not installed it, and starts the worker."""

import importlib.machinery
import importlib.util
import os
import sys


class _NoBytecode(importlib.machinery.SourceFileLoader):
    """The package may lie in the host's site-packages, where nothing is to be written."""

    def set_data(self, *args: object, **options: object) -> None:
        pass


def _load_package() -> None:
    root = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
    for folder in (root, os.path.join(root, "worker"), os.path.join(root, "tracer")):
        sys.path_importer_cache[folder] = importlib.machinery.FileFinder(folder, (_NoBytecode, [".py"]))
    # The folder above is not put on sys.path: it holds the host's packages.
    loader = _NoBytecode("gradcase", os.path.join(root, "__init__.py"))
    spec = importlib.util.spec_from_file_location("gradcase", loader.path, loader=loader)
    assert spec is not None
    sys.modules["gradcase"] = importlib.util.module_from_spec(spec)
    loader.exec_module(sys.modules["gradcase"])


if __name__ == "__main__":
    sys.path = [entry for entry in sys.path if entry != os.path.dirname(os.path.realpath(__file__))]
    _load_package()
    from gradcase.worker import server

    server.main(sys.argv[1:])
