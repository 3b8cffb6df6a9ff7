"""What the tracer has to say about one bug."""

from __future__ import annotations

import dataclasses
from typing import Any, Callable

from gradcase.base.places import Place


@dataclasses.dataclass(frozen=True)
class Finding:
    """The fields are those of the JSON, which docs/explain.md describes."""

    silent: bool
    mechanism: str
    summary: str
    advice: str
    write: Place | None = None
    inside: Place | None = None
    caller: Place | None = None
    between: tuple[Place, Place] | None = None
    saved: Place | None = None
    needed: Place | None = None
    origin: Place | None = None
    module: str | None = None
    parameter: str | None = None
    error: str | None = None

    @property
    def identity(self) -> object:
        """Equal for two sightings of one bug."""
        return self.write or self.between or (self.saved, self.needed)

    def as_json(self) -> dict[str, Any]:
        fields = dataclasses.asdict(self)
        return {**fields, "between": self.between and list(fields["between"])}

    @classmethod
    def from_json(cls, document: dict[str, Any], on_host: Callable[[str], str]) -> Finding:
        def read(value: Any) -> Any:
            if isinstance(value, dict):
                return Place(on_host(value["file"]), value["line"], value["source"])
            return tuple(map(read, value)) if isinstance(value, list) else value

        return cls(**{name: read(value) for name, value in document.items()})
