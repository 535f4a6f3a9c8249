"""Examples of what a step left out: from all over the dataset, and never one text twice.

A step chooses twice. Each part stores the texts of a few of its removed documents, and when the step ends, a few of
those go into one small file. Every later step takes that file along, so the examples outlast the step's folder.
"""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_hexdigest

from tokenmill import layout, storage
from tokenmill.dataset.parts import Part, Source, Stored
from tokenmill.errors import DatasetError
from tokenmill.layout import Json

# For each reason.
EXAMPLES = 10
# Two texts that start alike for this long count as one, since `show` prints no more.
SHOWN_CHARACTERS = 300
# The one reason of all records that could not be used. Each example has its own message.
REJECTED = "rejected"

_REJECT_STRETCHES, _REJECT_BYTES = 16, 1 << 16


class Removed(NamedTuple):
    """A document that a step left out."""

    source: Source
    reason: str
    # The document or test item that it went for.
    match: Source | None
    similarity: float | None
    tokens: int
    # The starts of both, for a few documents of each part.
    text: str | None
    match_text: str | None

    @classmethod
    def of_row(cls, row: Json) -> "Removed":
        """From the columns of a `.removed.parquet`."""
        match = None if row.get("match_file") is None else Source(row["match_file"], row["match_line"])
        own = row.get("similarity"), row.get("tokens", 0), row.get("text"), row.get("match_text")
        return cls(Source(row["file"], row["line"]), row["reason"], match, *own)


def spread(places: NDArray[np.float64], count: int, *kinds: NDArray[Any]) -> list[int]:
    """Choose items near evenly spaced places from 0 to 1, no two of which have the same value in any of `kinds`.

    >>> spread(np.array([0, 0.2, 0.4, 0.6, 0.8]), 3, np.array(["spam", "spam", "news", "spam", "spam"]))
    [1, 2]
    """
    chosen, is_free = [], np.ones(len(places), np.bool_)
    for target in even_places(count):
        if not is_free.any():
            break
        chosen.append(nearest := int(np.where(is_free, abs(places - target), np.inf).argmin()))
        is_free[nearest] = False
        for kind in kinds:
            is_free &= kind != kind[nearest]
    return sorted(chosen)


def even_places(count: int) -> NDArray[np.float64]:
    return (np.arange(count) + 0.5) / max(count, 1)


def choose_examples(
    parts_by_reason: Mapping[str, Sequence[Part]], count: int = EXAMPLES, tick: Callable[[], None] = lambda: None
) -> dict[str, list[Json]]:
    """For each reason, rows of the `.removed.parquet` of its parts. It reads at most `count` parts for each."""
    read = cache(_rows_with_text)
    chosen = {}
    for reason, parts in parts_by_reason.items():
        places, rows = [], []
        for turn, number in enumerate(numbers := spread(even_places(len(parts)), count)):
            tick()
            for place, row in read(parts[number]).get(reason, ()):
                places.append((turn + place) / len(numbers))
                rows.append(row)
        texts = [row["text"][:SHOWN_CHARACTERS] for row in rows]
        # Near copies of one document are one example too.
        matches = [(row["match_file"], row["match_line"]) if row["match_file"] else at for at, row in enumerate(rows)]
        chosen[reason] = [rows[at] for at in spread(np.array(places), count, _numbered(texts), _numbered(matches))]
    return chosen


def take_turns(groups: Sequence[Sequence[Json]], count: int) -> list[Removed]:
    """At most `count` of these examples in all, shared as evenly as may be among the groups."""
    turns = sorted((turn, group) for group, rows in enumerate(groups) for turn in range(len(rows)))
    shares = Counter(group for _, group in turns[:count])
    chosen = (rows[at] for group, rows in enumerate(groups) for at in spread(even_places(len(rows)), shares[group]))
    # Copies of one text may have gone for several reasons.
    return list({row["text"][:SHOWN_CHARACTERS]: Removed.of_row(row) for row in chosen}.values())


def _rows_with_text(part: Part) -> dict[str, list[tuple[float, Json]]]:
    """By reason, each with its place among the part's removals for that reason."""
    import pyarrow.compute as pc

    seen: Counter[str] = Counter()
    found: dict[str, list[tuple[int, Json]]] = {}
    for batch in part.removed_batches():
        for reason in pc.unique(batch["reason"]).to_pylist():
            rows = batch.filter(pc.equal(batch["reason"], reason))
            has_text = np.flatnonzero(rows["text"].is_valid())
            numbers = (has_text + seen[reason]).tolist()
            found.setdefault(reason, []).extend(zip(numbers, rows.take(has_text).to_pylist(), strict=True))
            seen[reason] += len(rows)
    return {reason: [((at + 0.5) / seen[reason], row) for at, row in rows] for reason, rows in found.items()}


def _numbered(values: Collection[object]) -> NDArray[np.int64]:
    numbers = {value: number for number, value in enumerate(values)}
    return np.array([numbers[value] for value in values], np.int64)


def step_examples(stored: Stored, step: Json) -> dict[str, list[Json]] | None:
    """The rows for each reason of one of the dataset's steps. None if an older release left them behind."""
    path = layout.examples_path(stored.plan.id, step["plan"])
    if listed := stored.manifest["files"].get(path):
        data = storage.read(location := storage.join(stored.folder, path))
        if xxh3_64_hexdigest(data) != listed["xxh3"]:
            raise DatasetError(f"{storage.redact(location)} is damaged. Copy it again.")
        return msgspec.json.decode(data, type=dict[str, list[Json]])
    if not has_examples(step):
        return {}
    if step["plan"] == stored.tokenizing_plan:
        return {REJECTED: _rejected_examples(stored)}
    if step["plan"] == stored.plan.id:
        parts = [stored.part(shard=row["shard"], number=row["number"]) for row in stored.removal_rows()]
        return choose_examples(dict.fromkeys(step["removed"], parts))
    return None


def has_examples(step: Json) -> bool:
    """Whether it left out something of which examples are made."""
    return bool(step.get("removed") or step.get("counts", {}).get("rejected"))


def _rejected_examples(stored: Stored) -> list[Json]:
    rows = list(_some_rejects(stored))
    return [rows[at] for at in spread(even_places(len(rows)), EXAMPLES, _numbered([row["reason"] for row in rows]))]


def _some_rejects(stored: Stored) -> Iterator[Json]:
    location, size = storage.join(stored.folder, layout.REJECTED), stored.manifest["files"][layout.REJECTED]["size"]
    for start in range(0, size, max(_REJECT_BYTES, size // _REJECT_STRETCHES)):
        # A stretch starts and ends inside a line.
        for line in storage.read_range(location, start, _REJECT_BYTES).split(b"\n")[bool(start) : -1]:
            try:
                yield msgspec.json.decode(line, type=dict)
            except (msgspec.DecodeError, UnicodeError):
                raise layout.not_ours(location) from None
