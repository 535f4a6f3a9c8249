"""The pieces of input that tasks read, and their form in a plan."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

from tokenmill import storage


@dataclass(frozen=True, slots=True)
class Slice:
    """The lines or row groups that begin in bytes `start` to `stop` of one version of a file."""

    location: str
    size: int
    version: str
    start: int
    stop: int

    @property
    def entry(self) -> storage.Entry:
        return storage.Entry(self.location, self.size, self.version)

    @property
    def continues(self) -> bool:
        """Whether its lines count on from the slice before it."""
        return self.start > 0


@dataclass(frozen=True, slots=True)
class Shard:
    slices: tuple[Slice, ...]
    # False if it may hold far more text than the shard size: a compressed file, or a piece that cannot be cut.
    splittable: bool = True

    @property
    def size(self) -> int:
        return sum(piece.stop - piece.start for piece in self.slices)

    def to_json(self) -> dict[str, Any]:
        """The form for a plan, which holds no password or signature."""
        slices = [
            {
                "location": storage.redact(piece.location),
                "size": piece.size,
                "version": piece.version,
                "start": piece.start,
                "stop": piece.stop,
            }
            for piece in self.slices
        ]
        return {"slices": slices, "splittable": self.splittable}

    @classmethod
    def from_json(cls, data: dict[str, Any], *, inputs: Iterable[str] = ()) -> "Shard":
        """`inputs` are the locations as the job gave them, which have what `to_json` left out."""
        given = {storage.redact(location): location for location in inputs if storage.is_remote(location)}
        slices = (Slice(**piece) for piece in data["slices"])
        return cls(
            tuple(
                replace(piece, location=given[piece.location]) if piece.location in given else piece for piece in slices
            ),
            data["splittable"],
        )
