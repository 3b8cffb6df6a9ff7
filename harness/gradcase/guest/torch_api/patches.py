"""Replaces attributes, and puts the originals back."""

from __future__ import annotations

import contextlib
from typing import Any


class Patches(contextlib.ExitStack):
    def replace(self, owner: Any, name: str, replacement: Any) -> None:
        if name in vars(owner):
            self.callback(setattr, owner, name, vars(owner)[name])
        else:
            self.callback(delattr, owner, name)
        setattr(owner, name, replacement)
