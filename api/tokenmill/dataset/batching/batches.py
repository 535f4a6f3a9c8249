"""Deals each step's rows to the ranks, and makes a batch's arrays."""

import os
import sys
from collections.abc import Iterable, Iterator
from itertools import chain
from numbers import Integral
from operator import index as as_index
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokenmill.dataset.batching.copies import Copies
from tokenmill.dataset.batching.feed import Feed
from tokenmill.dataset.batching.order import Order
from tokenmill.dataset.batching.rows import ChatRows, Row, Rows, TextRows
from tokenmill.dataset.parts import Parts
from tokenmill.errors import UsageError
from tokenmill.layout import Json

FIELDS = ("input_ids", "labels", "position_ids")
# The label that PyTorch's losses skip.
IGNORED = -100
# Small batches are made a few at a time, since for one the calls of NumPy take as long as their work.
TOKENS_AT_ONCE = 1 << 17

Batch = dict[str, NDArray[np.int64]]


class Batches:
    """One rank's batches, from `Dataset.batches`. Iterate over it, or give it to a `DataLoader`."""

    def __init__(
        self,
        parts: Parts,
        manifest: Json,
        length: int,
        *,
        batch_size: int,
        seed: int | None,
        rank: int | None,
        world_size: int | None,
        start: int,
        epochs: int,
        fields: Iterable[str],
    ) -> None:
        length, batch_size = _whole("length", length, 1), _whole("batch_size", batch_size, 1)
        start, epochs = _whole("start", start, 0), _whole("epochs", epochs, 1)
        seed = None if seed is None else _whole("seed", seed, 0)
        self._rank, self._world_size = _place_among_ranks(rank, world_size)
        self._fields = _chosen_fields(fields)
        self._rows = _rows_of(parts, manifest, length, with_lengths=self._fields != ["input_ids"])
        self._shape, self._step_rows = (batch_size, length), batch_size * self._world_size
        total = len(self._rows) * epochs
        if total < self._step_rows:
            raise UsageError(
                f"There are {total:,} rows of {length:,} tokens, and one step takes {self._step_rows:,}. "
                "Lower length or batch_size, or raise epochs."
            )
        if start > total:
            raise UsageError(f"start is {start:,}, past the last of {total:,} rows. Raise epochs to go on.")
        self._order = Order(len(self._rows), length, seed)
        self._start = self._position = start
        self._steps = (total - start) // self._step_rows
        self._dtype = np.dtype(manifest["dtype"]).newbyteorder("<")
        self._steps_at_once = max(TOKENS_AT_ONCE // (batch_size * length), 1)
        # Each token's place among those. The type is so narrow that these wrap around, but no position does.
        self._places = np.arange(self._steps_at_once * batch_size * length).astype(np.min_scalar_type(length))
        self._copies = Copies()
        self._feeds: dict[int, Feed] = {}

    def __repr__(self) -> str:
        return f"<Batches: {self._steps:,} of {self._shape[0]:,} rows of {self._shape[1]:,} tokens>"

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_feeds": {}}

    def __len__(self) -> int:
        return self._steps

    def __iter__(self) -> Iterator[Batch]:
        """From `start`. Inside a `DataLoader`'s worker it gives only that worker's turns."""
        loading = sys.modules.get("torch.utils.data")
        worker = loading.get_worker_info() if loading else None
        steps, at_once = range(self._steps), self._steps_at_once
        if worker:
            return map(self.__getitem__, steps[worker.id :: worker.num_workers])
        return chain.from_iterable(self._make(steps[first : first + at_once]) for first in steps[::at_once])

    def __getitem__(self, step: int) -> Batch:
        """The batch of a step. It is quick only for steps that come in order."""
        if not 0 <= (step := as_index(step)) < self._steps:
            raise IndexError(f"step {step} is out of range: there are {self._steps:,}")
        return next(self._make(range(step, step + 1)))

    @property
    def position(self) -> int:
        """The rows that all ranks have taken, with the last batch. Give it as `start` to resume."""
        if self._copies.are_used_elsewhere():
            raise UsageError(
                "Workers read these batches, so this process cannot know their position. "
                "Resume from start + steps * batch_size * world_size."
            )
        return self._position

    def _feed(self) -> Feed:
        """This process's own, since threads do not survive a fork."""
        if (feed := self._feeds.get(pid := os.getpid())) is None:
            self._copies.note_use()
            end = self._start + self._steps * self._step_rows
            feed = Feed(self._rows, self._order, end, self._shape[1], self._dtype)
            self._feeds[pid] = feed
        return feed

    def _make(self, steps: range) -> Iterator[Batch]:
        """The batches of consecutive steps."""
        first, stop = (self._start + step * self._step_rows for step in (steps.start, steps.stop))
        arrays = self._arrays(self._feed().take(range(first + self._rank, stop, self._world_size)))
        by_step = (arrays[FIELDS.index(name)].reshape(-1, *self._shape) for name in self._fields)
        for number, batch in enumerate(zip(*by_step, strict=True), 1):
            self._position = first + number * self._step_rows
            yield dict(zip(self._fields, batch, strict=True))

    def _arrays(self, rows: list[Row]) -> NDArray[np.int64]:
        """For each of `FIELDS`, the rows end to end. If only the ids are wanted, it stops after those."""
        row_ids, row_lengths, continues, masks = zip(*rows, strict=True)
        if self._fields == ["input_ids"]:
            return np.concatenate(row_ids, dtype=np.int64)[None]
        length = self._shape[1]
        # One allocation: three of this size are often each given back to the system, and then cost page faults.
        ids, labels, positions = arrays = np.empty((len(FIELDS), len(rows) * length), np.int64)
        lengths = np.frombuffer(b"".join(row_lengths), np.int64)
        starts = lengths.cumsum() - lengths
        positions[:] = self._places[: len(ids)] - starts.astype(self._places.dtype).repeat(lengths)
        np.concatenate(row_ids, out=ids)
        labels[:] = ids
        labels[starts] = IGNORED
        if masks[0] is not None:
            labels[np.unpackbits(np.array(masks), axis=1, count=length).ravel() == 0] = IGNORED
        # A row that begins inside a document does not begin with its first token.
        np.copyto(labels[::length], ids[::length], where=continues)
        return arrays


def _rows_of(parts: Parts, manifest: Json, length: int, *, with_lengths: bool) -> Rows:
    if not manifest["mask"]:
        return TextRows(parts, length, with_lengths=with_lengths)
    if (longest := manifest["lengths"]["max"]) > length:
        raise UsageError(
            f"The longest chat has {longest:,} tokens, and a row only {length:,}. Raise length, or leave such chats "
            f'out with `tokenmill filter --where "length <= {length}"`.'
        )
    # Padding is never learnt, so any id will do for a model without an EOS.
    return ChatRows(parts, length, manifest["vocabulary"]["eos"] or 0)


def _whole(name: str, value: object, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise UsageError(f"{name} must be a whole number of {least} or more, not {value!r}.")
    return int(value)


def _place_among_ranks(rank: int | None, world_size: int | None) -> tuple[int, int]:
    launched = os.environ.get("WORLD_SIZE", "")
    if launched.isdecimal() and int(launched) > 1 and None in (rank, world_size):
        raise UsageError(f"WORLD_SIZE is {launched}. Give rank and world_size, or every rank gets the same batches.")
    world_size = 1 if world_size is None else _whole("world_size", world_size, 1)
    if rank is None and world_size > 1:
        raise UsageError(f"world_size is {world_size}. Give rank too, or every rank gets the same batches.")
    rank = 0 if rank is None else _whole("rank", rank, 0)
    if rank >= world_size:
        raise UsageError(f"rank is {rank}, and must be below world_size, which is {world_size}.")
    return rank, world_size


def _chosen_fields(fields: Iterable[str]) -> list[str]:
    names = list(fields) if isinstance(fields, Iterable) and not isinstance(fields, str) else []
    if not names or not all(name in FIELDS for name in names):
        raise UsageError(f"fields must be a list of some of {', '.join(FIELDS)}, not {fields!r}.")
    return list(dict.fromkeys(names))
