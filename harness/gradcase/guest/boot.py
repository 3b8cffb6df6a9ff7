"""Loads gradcase into an environment that has not installed it. As a script, it is a worker or a warden."""

import importlib.machinery
import importlib.util
import os
import sys
from typing import Any

_PACKAGE = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
# A warden is isolated. It runs in the host's Python, which has compiled its modules already.
_BYTECODE = None if sys.flags.isolated else os.environ.get("GRADCASE_BYTECODE")


class _Loader(importlib.machinery.SourceFileLoader):
    """The package may lie in the host's site-packages, where nothing is to be written."""

    def get_data(self, path: str) -> bytes:
        return super().get_data(_in_the_cache(path) if _BYTECODE and path.endswith(".pyc") else path)

    def set_data(self, path: str, data: Any, **options: Any) -> None:
        if _BYTECODE:
            super().set_data(_in_the_cache(path), data, **options)


def _in_the_cache(path: str) -> str:
    return os.path.join(_BYTECODE or "", os.path.relpath(path, _PACKAGE).replace(os.sep, "."))


def _find_in_package(folder: str) -> importlib.machinery.FileFinder:
    if not os.path.join(folder, "").startswith(os.path.join(_PACKAGE, "")) or not os.path.isdir(folder):
        raise ImportError
    return importlib.machinery.FileFinder(folder, (_Loader, [".py"]))


def load_package() -> None:
    """The folder above the package is not put on sys.path: it holds the host's other packages."""
    sys.path_hooks.insert(0, _find_in_package)
    sys.path_importer_cache.pop(os.path.join(_PACKAGE, "guest"), None)  # made for this script
    loader = _Loader("gradcase", os.path.join(_PACKAGE, "__init__.py"))
    spec = importlib.util.spec_from_file_location("gradcase", loader.path, loader=loader)
    assert spec is not None
    sys.modules["gradcase"] = importlib.util.module_from_spec(spec)
    loader.exec_module(sys.modules["gradcase"])


if __name__ == "__main__":
    sys.path = [entry for entry in sys.path if entry != os.path.dirname(os.path.realpath(__file__))]
    load_package()
    if sys.argv[1] == "warden":
        from gradcase.guest.warden.main import main

        main(sys.argv[2:])
    else:
        from gradcase.guest.worker import server

        server.main(sys.argv[1:])
