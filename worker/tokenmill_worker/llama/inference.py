"""Losses and embeddings for many documents, packed into few calls of llama.cpp."""

from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokenmill.errors import ModelError
from tokenmill_worker.llama.contexts import Batch, LlamaContext
from tokenmill_worker.llama.weights import Weights

Ids = NDArray[Any]
# Called after each call of llama.cpp, with the number of tokens that it got further.
Tick = Callable[[int], None]

# Logits are reduced a few rows at a time, so that their three passes stay in the processor's cache.
_CACHED_LOGITS = 2**17


class _Window(NamedTuple):
    document: int
    ids: Ids
    # For each of `ids`, the token that follows it if that is to be scored, and otherwise -1.
    targets: NDArray[np.int32]


def losses(
    weights: Weights,
    documents: Sequence[Ids],
    masks: Sequence[Ids] | None = None,
    *,
    context: int,
    start: Sequence[int] = (),
    tick: Tick = lambda tokens: None,
) -> tuple[NDArray[np.float32], NDArray[np.uint32]]:
    """Each document's mean loss in nats, or NaN, and how many tokens it is the mean of.

    `start` is the model's BOS. If a document begins with it, so does each of its windows.
    """
    weights.check_predicts()
    windows = [
        window
        for index, ids in enumerate(documents)
        for window in _windows(index, ids, None if masks is None else masks[index], context, start)
    ]
    sums, counts = np.zeros(len(documents)), np.zeros(len(documents), np.uint32)
    for llama, pack in _packs(weights, [len(window.ids) for window in windows], None):
        targets = np.concatenate([windows[index].targets for index in pack])
        owners = np.array([windows[index].document for index in pack])
        whole = Batch.of([windows[index].ids for index in pack], targets >= 0)
        for begin, end in _calls(whole.outputs, llama.shape.batch, llama.shape.outputs):
            batch = whole.slice(begin, end)
            weights.run(llama, batch)
            if len(wanted := targets[begin:end][batch.outputs]):
                values = _negative_log_softmax(llama.logits(len(wanted), weights.vocabulary_size), wanted)
                scored = owners[batch.sequences[batch.outputs]]
                np.add.at(sums, scored, values)
                np.add.at(counts, scored, 1)
            tick(len(wanted))
    _check_results(weights, sums)
    return (sums / np.where(counts, counts, np.nan)).astype(np.float32), counts


def embeddings(
    weights: Weights, windows: Sequence[Ids], *, pooling: str, tick: Tick = lambda tokens: None
) -> NDArray[np.float32]:
    """A row of length 1 for each window, and a row of zeros for an empty one. Each must fit the model's context."""
    rows = np.zeros((len(windows), weights.width), np.float32)
    for llama, pack in _packs(weights, [len(window) for window in windows], pooling):
        batch = Batch.of([windows[index] for index in pack])
        weights.run(llama, batch)
        for sequence, index in enumerate(pack):
            rows[index] = llama.embedding(sequence, weights.width)
        tick(len(batch.ids))
    _check_results(weights, rows)
    return normalised(rows)


def normalised(rows: NDArray[np.float32]) -> NDArray[np.float32]:
    norms = np.linalg.norm(rows, axis=1, keepdims=True)
    rows /= np.where(norms, norms, 1)
    return rows


def _windows(document: int, ids: Ids, mask: Ids | None, context: int, start: Sequence[int]) -> Iterator[_Window]:
    """Each window begins half a context after the one before, and scores the tokens that are new in it."""
    has_start = len(start) == 1 and ids[:1].tolist() == list(start)
    begin, done = 0, 1
    while done < len(ids):
        end = min(begin + context, len(ids))
        targets = ids[begin + 1 : end].astype(np.int32)
        targets[: done - begin - 1] = -1
        if mask is not None:
            targets[mask[begin + 1 : end] == 0] = -1
        if len(scored := np.flatnonzero(targets >= 0)):
            # What follows the last scored token changes nothing, and that token itself need not be read.
            inputs = ids[begin : begin + scored[-1] + 1]
            if begin and has_start:
                inputs = np.concatenate([ids[:1], inputs[1:]])
            yield _Window(document, inputs, targets[: len(inputs)])
        begin, done = begin + context // 2, end


def _packs(weights: Weights, lengths: list[int], pooling: str | None) -> Iterator[tuple[LlamaContext, list[int]]]:
    """Sets of windows, longest first, each with an empty context that it fits."""
    order = sorted((index for index, length in enumerate(lengths) if length), key=lengths.__getitem__, reverse=True)
    for shape, group in groupby(order, lambda index: weights.shape(lengths[index], pooling)):
        left = list(group)[::-1]
        with weights.context(shape) as llama:
            while left:
                pack: list[int] = []
                room = shape.cells
                while len(pack) < shape.sequences and (fits := bisect_right(left, room, key=lengths.__getitem__)):
                    pack.append(left.pop(fits - 1))
                    room -= lengths[pack[-1]]
                llama.forget()
                yield llama, pack


def _calls(outputs: NDArray[np.bool_], tokens: int, most_outputs: int) -> Iterator[tuple[int, int]]:
    begin = 0
    while begin < len(outputs):
        end = begin + int(np.searchsorted(np.cumsum(outputs[begin : begin + tokens]), most_outputs, "right"))
        yield begin, end
        begin = end


def _negative_log_softmax(logits: NDArray[np.float32], targets: NDArray[np.int32]) -> NDArray[np.float64]:
    """Overwrites `logits`."""
    values = -logits[np.arange(len(targets)), targets].astype(np.float64)
    step = max(1, _CACHED_LOGITS // logits.shape[1])
    with np.errstate(all="ignore"):
        for row in range(0, len(logits), step):
            block = logits[row : row + step]
            top = block.max(axis=1)
            block -= top[:, None]
            values[row : row + step] += top + np.log(np.exp(block, out=block).sum(axis=1))
    return values


def _check_results(weights: Weights, values: NDArray[Any]) -> None:
    weights.check_unchanged()
    if not np.isfinite(values).all():
        raise ModelError(
            f"{weights.file.name} gave NaN or infinity. Its weights are damaged, or overflow at this precision. "
            "Download it again, or use a bf16 or f32 file."
        )
