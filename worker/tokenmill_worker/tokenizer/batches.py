"""Spreads a large batch over threads. The core gives up the GIL, and its threads share all but their word caches."""

import os
import sys
from collections.abc import Callable, Sequence
from functools import cache
from itertools import pairwise
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from tokenmill.errors import UsageError
from tokenmill_worker import _core
from tokenmill_worker.cpus import usable_cores
from tokenmill_worker.documents import Documents, offsets_of
from tokenmill_worker.tokenizer.engines.base import Engine

if TYPE_CHECKING:
    from concurrent.futures import ThreadPoolExecutor

Item = TypeVar("Item")
Result = TypeVar("Result")

# The least work for which waking a thread pays, in characters or in ids: about half a millisecond.
THREAD_SHARE = 1 << 17
# Several, since texts of one length may take different times.
_SLICES_FOR_A_THREAD = 4
_SAMPLED = 128
_MOST_THREADS = 1024


def thread_count(threads: int | None) -> int:
    """The most threads that a call may use."""
    if threads is not None:
        if isinstance(threads, bool) or not isinstance(threads, int | np.integer) or threads < 1:
            raise UsageError(f"threads must be a whole number of at least 1, not {threads!r}.")
        return int(threads)
    if setting := os.environ.get("TOKENMILL_THREADS"):
        if not setting.isdecimal() or int(setting) < 1:
            raise UsageError(f"TOKENMILL_THREADS must be a whole number of at least 1, not {setting!r}.")
        return int(setting)
    return _default_threads(os.getpid())


def encode_texts(
    engine: Engine, documents: list[Any], *, add_special: bool, parse_special: bool, threads: int | None
) -> Documents | None:
    """None unless the engine is the core's, and every document is a `str` without surrogates."""
    slices, threads = _share_out(documents, threads)
    if (encode := getattr(engine, "encode_texts", None)) is None:
        return None
    if threads == 1:
        whole: Documents | None = encode(documents, add_special, parse_special)
        return whole
    parts = _in_threads(lambda texts: encode(texts, add_special, parse_special), slices, threads)
    return None if any(part is None for part in parts) else _joined(parts, threads)


def decode_lists(decoder: _core.Decoder, lists: list[Any], threads: int | None) -> list[bytes | None]:
    """Each list's bytes, or None for one that holds anything but ids."""
    slices, threads = _share_out(lists, threads)
    if threads == 1:
        return list(map(decoder.to_bytes, lists))
    return [data for part in _in_threads(decoder.to_bytes_each, slices, threads) for data in part]


def _share_out(items: list[Any], threads: int | None) -> tuple[list[list[Any]], int]:
    """Consecutive slices of about equal size, and the threads that they are worth."""
    alone = [items], 1
    # The default is not looked up until the batch is known to be large.
    if (threads is not None and thread_count(threads) == 1) or len(items) < 2:
        return alone
    try:
        # A sample tells that a batch of many short texts is small, in less time than their lengths take.
        step = 1 + len(items) // _SAMPLED
        if sum(map(len, items[::step])) * step < 2 * THREAD_SHARE or (most := thread_count(threads)) == 1:
            return alone
        ends = np.fromiter(map(len, items), np.int64, len(items)).cumsum()
    except TypeError:  # A chat has no length.
        return alone
    size = int(ends[-1])
    if (threads := min(most, size // THREAD_SHARE, len(items))) < 2:
        return alone
    count = min(threads * _SLICES_FOR_A_THREAD, size // THREAD_SHARE)
    cuts = ends.searchsorted(np.arange(1, count) * size // count).tolist()
    return [items[start:stop] for start, stop in pairwise(sorted({0, *cuts, len(items)}))], threads


def _joined(parts: list[Documents], threads: int) -> Documents:
    starts = offsets_of(np.array([len(part.ids) for part in parts])).tolist()
    firsts = offsets_of(np.array([len(part) for part in parts])).tolist()
    ids, offsets = np.empty(starts[-1], parts[0].ids.dtype), np.zeros(firsts[-1] + 1, np.uint64)

    def copy(at: int) -> None:
        ids[starts[at] : starts[at + 1]] = parts[at].ids
        offsets[firsts[at] + 1 : firsts[at + 1] + 1] = parts[at].offsets[1:] + np.uint64(starts[at])

    _in_threads(copy, range(len(parts)), threads)
    placed = list(zip(firsts, parts, strict=False))
    return Documents(
        ids,
        offsets,
        refused={first + index: reason for first, part in placed for index, reason in part.refused.items()},
        by_library=[first + index for first, part in placed for index in part.by_library],
        normalized=[first + index for first, part in placed for index in part.normalized],
    )


def _in_threads(work: Callable[[Item], Result], items: Sequence[Item], threads: int) -> list[Result]:
    """`map`, on this thread and some others. Each takes the next item when it is free."""
    results: list[Any] = [None] * len(items)
    waiting = list(enumerate(items))[::-1]

    def take_turns() -> None:
        try:
            while True:
                try:
                    at, item = waiting.pop()
                except IndexError:
                    return
                results[at] = work(item)
        finally:
            # After an error or an interrupt, nobody starts on more.
            waiting.clear()

    helpers = []
    try:
        for _ in range(min(threads, len(items)) - 1):
            helpers.append(_pool(os.getpid()).submit(take_turns))
    except RuntimeError:  # No thread can start, as when Python is exiting.
        pass
    take_turns()
    for helper in helpers:
        if not helper.cancel():
            helper.result()
    return results


@cache
def _pool(process: int) -> "ThreadPoolExecutor":
    """One for each process, since no thread survives a fork. It starts threads only as they are needed."""
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(_MOST_THREADS, "tokenmill")


@cache
def _default_threads(process: int) -> int:
    """Every usable core, unless this process is a pool's worker, whose siblings have the other cores."""
    # `datasets` starts its workers with `multiprocess`, a fork of `multiprocessing`.
    modules = (sys.modules.get(f"{name}.process") for name in ("multiprocessing", "multiprocess"))
    return 1 if any(module and module.parent_process() for module in modules) else usable_cores()
