"""Packs windows into few calls of llama.cpp, and keeps a GPU at work while the results are read.

A context has one buffer for its results, which its next call overwrites. So on a GPU two contexts take turns, each on
a pack of its own, and another thread reads the one's results while the other's call runs:

    card      A1 ------- B1 ------- A2 ------- B2 -------
    host                 read A1    read B1    read A2

On a processor the calls leave no core free, so there is one context, and each call waits until the last is read.
"""

from bisect import bisect_right
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import ExitStack
from itertools import groupby
from typing import NamedTuple

from tokenmill_worker.llama.contexts import Batch, LlamaContext, Shape
from tokenmill_worker.llama.weights import Weights

# Called after each call of llama.cpp, with the number of tokens that it got further.
Tick = Callable[[int], None]


class Call(NamedTuple):
    batch: Batch
    # Takes the results out of the context. All reading is done on one thread, in the order of the calls.
    read: Callable[[LlamaContext], None]


# The calls that take a pack through a context of some shape. A pack is a list of windows, by their numbers.
Calls = Callable[[list[int], Shape], Iterator[Call]]


def run_windows(weights: Weights, lengths: list[int], pooling: str | None, calls: Calls, tick: Tick) -> None:
    """Run every window that is not empty, longest first."""
    order = sorted((index for index, length in enumerate(lengths) if length), key=lengths.__getitem__, reverse=True)
    for shape, windows in groupby(order, lambda index: weights.shape(lengths[index], pooling)):
        packs = _pack(list(windows), lengths, shape)
        with ExitStack() as stack:
            count = min(weights.contexts_at_once(shape), len(packs))
            contexts = [stack.enter_context(weights.context(shape)) for _ in range(count)]
            # It ends first, so a context is given back only once it is read, even if `tick` raises.
            reader = stack.enter_context(ThreadPoolExecutor(1))
            turns = deque(_take_packs(weights, context, packs, calls, reader) for context in contexts)
            while turns:
                turn = turns.popleft()
                if (tokens := next(turn, None)) is not None:
                    turns.append(turn)
                    tick(tokens)


def _pack(longest_first: list[int], lengths: list[int], shape: Shape) -> deque[list[int]]:
    """Each pack takes the longest window that it still has room for, again and again."""
    left, packs = longest_first[::-1], deque[list[int]]()
    while left:
        pack: list[int] = []
        room = shape.cells
        while len(pack) < shape.sequences and (fits := bisect_right(left, room, key=lengths.__getitem__)):
            pack.append(left.pop(fits - 1))
            room -= lengths[pack[-1]]
        packs.append(pack)
    return packs


def _take_packs(
    weights: Weights, context: LlamaContext, packs: deque[list[int]], calls: Calls, reader: Executor
) -> Iterator[int]:
    """One context's work. Its turn ends as soon as it has started a call, whose tokens it yields."""

    def read(call: Call) -> None:
        context.wait()
        call.read(context)

    while packs:
        context.forget()
        for call in calls(packs.popleft(), context.shape):
            weights.run(context, call.batch)
            reading = reader.submit(read, call)
            yield int(call.batch.outputs.sum())
            reading.result()
