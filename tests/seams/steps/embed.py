from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pytest

from tests.seams.model import Dataset, Document, Job, RefusedError, Written
from tests.seams.scene import Scene
from tests.seams.steps import tokenize, weights
from tests.support import tiny_models

MODELS_CONTEXT = {"encoder": 512, "decoder": 2048}


def draw(scene: Scene) -> Job:
    vocabulary = scene.vocabularies[scene.chance.choice(["encoder", "encoder", "decoder"])]
    inputs, options = weights.draw_inputs(scene, vocabulary)
    if vocabulary.name == "decoder":
        options["pooling"] = "mean"
    if scene.sometimes(0.4):
        options |= {"overlong": "split", "context": 64} | scene.some(0.4, overlap=8, prefix="query: ")
    else:
        options |= scene.chance.choice([{}, {"prefix": "query: "}, {"context": 64}])
    return Job("embed", inputs, options | scene.some(0.3, column="embedding_2"))


def model(job: Job, written: Written) -> Dataset:
    options, name = job.options, job.options.get("column", "embedding")
    dataset = weights.read_inputs(job)
    if options.get("overlong") == "split":
        if dataset.is_chat:
            raise RefusedError("chat")
        dataset.require_text()
        if any(document.record is None for document in dataset.documents):
            raise RefusedError("older release")
    weights.refuse_taken(dataset, name)
    if options.get("overlong") == "split":
        found = iter(written())
        chunks = [chunk for document in dataset.documents for chunk in _chunks(dataset, document, found, options)]
        columns = list(dict.fromkeys([*dataset.columns, "chunk", *tokenize.CHUNK_COLUMNS]))
        dataset = replace(dataset, documents=chunks, columns=columns)

    vocabulary, documents = options["model"], []
    for document, stored in zip(dataset.documents, written(), strict=True):
        windows = _windows(dataset, document, options)
        assert len(windows) == 1 or options.get("overlong") != "split"
        rows = [_embedding(vocabulary.path, (*vocabulary.prefix, *ids, *vocabulary.suffix)) for ids in windows]
        mean = sum(row * max(len(ids), 1) for row, ids in zip(rows, windows, strict=True))
        # The last digits depend on the batch, so later steps go by the stored ones.
        assert stored.columns[name] == pytest.approx((mean / np.linalg.norm(mean)).tolist(), abs=0.01), document
        documents.append(document.with_columns(**{name: stored.columns[name]}))
    settings = [options.get(each) for each in ("model", "context", "prefix", "overlong", "overlap")]
    return replace(
        dataset, documents=documents, columns=[*dataset.columns, name], origins=dataset.origins | {name: settings}
    )


def _chunks(dataset: Dataset, whole: Document, found: Iterator[Document], options: dict[str, Any]) -> list[Document]:
    """The step chooses where to cut. Its chunks must cover the text, and hold the document's ids or their own."""
    chunks, covered = [], 0
    while not chunks or covered < len(whole.text):
        stored = next(found)
        start, end = (stored.columns[name] - (whole.columns.get("chunk_start") or 0) for name in tokenize.CHUNK_COLUMNS)
        assert 0 <= start <= covered if "overlap" in options else start == covered
        chunk = replace(whole, ids=stored.ids, text=whole.text[start:end])
        chunks.append(tokenize.placed(chunk, start).with_columns(chunk=len(chunks)))
        covered = end
    if len(chunks) > 1 and dataset.vocabulary is options["model"] and _is_models_text(dataset, whole, options):
        encode = dataset.vocabulary.encode
        return [replace(chunk, ids=dataset.prefix + encode(chunk.text) + dataset.suffix) for chunk in chunks]
    if len(chunks) == 1 or "overlap" not in options:
        assert [token for chunk in chunks for token in dataset.body(chunk)] == dataset.body(whole)
    return chunks


def _is_models_text(dataset: Dataset, document: Document, options: dict[str, Any]) -> bool:
    """Whether the model reads what it makes of the text. If not, it reads the stored ids."""
    vocabulary = options["model"]
    return dataset.vocabulary is not vocabulary or vocabulary.encode(document.text) == dataset.body(document)


def _windows(dataset: Dataset, document: Document, options: dict[str, Any]) -> list[list[int]]:
    """What the model reads of a document, without BOS and EOS. Only texts without a prefix are drawn too long."""
    vocabulary, prefix = options["model"], options.get("prefix", "")
    room = options.get("context", MODELS_CONTEXT[vocabulary.name]) - len(vocabulary.prefix + vocabulary.suffix)
    if not _is_models_text(dataset, document, options):
        ids = vocabulary.encode(prefix) + dataset.body(document)
        return [ids[start : start + room] for start in range(0, len(ids) or 1, room)]
    if len(ids := vocabulary.encode(prefix + document.text)) <= room:
        return [ids]
    chunks = vocabulary.tokenizer.chunks(document.text, room, add_special=False)
    return [vocabulary.encode(chunk.text) for chunk in chunks]


@cache
def _embedding(path: Path, ids: tuple[int, ...]) -> np.ndarray:
    return tiny_models.embedding(path, ids)
