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
    callers: tuple[Place, ...] = ()
    step: int | None = None
    is_certain: bool = True
    """Not public: a finding that is only likely is listed as a warning."""
    spoils_values: bool = False
    """Not public: the program's own values are wrong, so copying what autograd saves would not mend it."""
    clues: dict[str, Place] = dataclasses.field(default_factory=dict, compare=False)
    """For `gradcase fix`, and not public: where the writing module was `built`, and the user's lines behind
    that (`built by`) and behind the save (`saved by`)."""

    @property
    def place(self) -> Place | None:
        """The one line that stands for it."""
        return self.write or self.saved or self.needed

    @property
    def identity(self) -> object:
        """Equal for two sightings of one bug."""
        if self.write:
            return identity_of_write(self.write, self.clues.get("built"), self.module)
        return self.between or (self.saved, self.needed)

    def with_places(self, change: Callable[[Place], Place]) -> Finding:
        def changed(value: Any) -> Any:
            if isinstance(value, dict):
                return {name: changed(each) for name, each in value.items()}
            if isinstance(value, tuple):
                return tuple(map(changed, value))
            return change(value) if isinstance(value, Place) else value

        return Finding(**changed(vars(self)))

    def as_json(self) -> dict[str, Any]:
        fields = dataclasses.asdict(self)
        del fields["clues"], fields["is_certain"], fields["spoils_values"]
        return {
            **fields,
            "between": self.between and list(fields["between"]),
            "callers": [*fields["callers"]],
        }

    @classmethod
    def from_json(cls, document: dict[str, Any], on_host: Callable[[str], str]) -> Finding:
        def read(value: Any) -> Any:
            if isinstance(value, dict):
                return Place(on_host(value["file"]), value["line"], value["source"])
            return tuple(map(read, value)) if isinstance(value, list) else value

        clues = {name: read(place) for name, place in document.pop("clues").items()}
        return cls(clues=clues, **{name: read(value) for name, value in document.items()})


def identity_of_write(line: Place, built: Place | None, module: str | None) -> object:
    """One line may call several in-place layers. Their copies in a model's other blocks are the same bug."""
    return line, built, built and str(module).rpartition(".")[2]
