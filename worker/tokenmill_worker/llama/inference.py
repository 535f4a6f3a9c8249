"""Losses and embeddings for many documents, packed into few calls of llama.cpp."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokenmill.errors import ModelError
from tokenmill_worker.llama.contexts import Batch, LlamaContext, Shape
from tokenmill_worker.llama.logits import token_losses
from tokenmill_worker.llama.packs import Call, Tick, run_windows
from tokenmill_worker.llama.weights import Weights

Ids = NDArray[Any]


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

    def add_losses(targets: NDArray[np.int32], owners: NDArray[np.int64], llama: LlamaContext) -> None:
        if len(targets):
            np.add.at(sums, owners, token_losses(llama.logits(len(targets), weights.vocabulary_size), targets, threads))
            np.add.at(counts, owners, 1)

    def calls(pack: list[int], shape: Shape) -> Iterator[Call]:
        targets = np.concatenate([windows[index].targets for index in pack])
        owners = np.array([windows[index].document for index in pack])
        whole = Batch.of([windows[index].ids for index in pack], targets >= 0)
        for begin, end in _spans(whole.outputs, shape.batch, shape.outputs):
            batch = whole.slice(begin, end)
            scored = batch.outputs
            yield Call(batch, partial(add_losses, targets[begin:end][scored], owners[batch.sequences[scored]]))

    with ThreadPoolExecutor(weights.threads) as threads:
        run_windows(weights, [len(window.ids) for window in windows], None, calls, tick)
    _check_results(weights, sums)
    return (sums / np.where(counts, counts, np.nan)).astype(np.float32), counts


def embeddings(
    weights: Weights, windows: Sequence[Ids], *, pooling: str, tick: Tick = lambda tokens: None
) -> NDArray[np.float32]:
    """A row of length 1 for each window, and a row of zeros for an empty one. Each must fit the model's context."""
    rows = np.zeros((len(windows), weights.width), np.float32)

    def keep_rows(pack: list[int], llama: LlamaContext) -> None:
        for sequence, index in enumerate(pack):
            rows[index] = llama.embedding(sequence, weights.width)

    def calls(pack: list[int], shape: Shape) -> Iterator[Call]:
        yield Call(Batch.of([windows[index] for index in pack]), partial(keep_rows, pack))

    run_windows(weights, [len(window) for window in windows], pooling, calls, tick)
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


def _spans(outputs: NDArray[np.bool_], tokens: int, most_outputs: int) -> Iterator[tuple[int, int]]:
    """The begin and end of each call."""
    begin = 0
    while begin < len(outputs):
        end = begin + int(np.searchsorted(np.cumsum(outputs[begin : begin + tokens]), most_outputs, "right"))
        yield begin, end
        begin = end


def _check_results(weights: Weights, values: NDArray[Any]) -> None:
    weights.check_unchanged()
    if not np.isfinite(values).all():
        raise ModelError(
            f"{weights.file.name} gave NaN or infinity. Its weights are damaged, or overflow at this precision. "
            "Download it again, or use a bf16 or f32 file."
        )
