"""Most cells repeat their neighbours, so the page is sent each value once, and its number elsewhere."""

from __future__ import annotations

from typing import Any, Callable

import msgspec


class Pool:
    def __init__(self) -> None:
        self.values: list[Any] = []
        self._numbers: dict[bytes, int] = {}
        self._by_source: dict[bytes, int] = {}

    def add(self, value: Any) -> int:
        number = self._numbers.setdefault(msgspec.json.encode(value), len(self.values))
        if number == len(self.values):
            self.values.append(value)
        return number

    def add_made(self, source: Any, make: Callable[[], Any]) -> int:
        """Equal sources give equal values, so `make` runs only for a new one."""
        key = msgspec.json.encode(source)
        if key not in self._by_source:
            self._by_source[key] = self.add(make())
        return self._by_source[key]
