"""Acting at the moment when a script has imported a module.

Importing torch any sooner would get ahead of scripts that first set its environment variables.
"""

from __future__ import annotations

import importlib.util
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, Callable


def after_import(name: str, action: Callable[[Any], None], before: Callable[[], None] = lambda: None) -> None:
    if name in sys.modules:
        action(sys.modules[name])
    else:
        sys.meta_path.insert(0, _Finder(name, action, before))


class _Finder:
    def __init__(self, name: str, action: Callable[[Any], None], before: Callable[[], None]) -> None:
        self._name = name
        self._before = before
        self._action = action
        self._searching = False

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name != self._name or self._searching:
            return None
        self._searching = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._searching = False
        if spec is not None and spec.origin is not None:
            self._act_after(spec.loader)
        return spec

    def _act_after(self, loader: Any) -> None:
        execute = loader.exec_module

        def execute_and_act(module: ModuleType) -> None:
            vars(loader).pop("exec_module", None)
            self._before()
            execute(module)
            sys.meta_path.remove(self)
            self._action(module)

        loader.exec_module = execute_and_act
