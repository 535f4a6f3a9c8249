"""Holds a stored dataset to the model's, through each interface that reads one."""

import json
import math
import random
from itertools import zip_longest
from typing import Any

import pytest

from tests.seams.corpora import NESTED
from tests.seams.model import Dataset, Document
from tests.seams.rig import command
from tests.support.serve import Server
from tokenmill import open_dataset


def plain_value(name: str, value: Any) -> Any:
    """A stored value as the model has it."""
    if isinstance(value, float) and math.isnan(value):
        return None
    return json.loads(value) if name in (NESTED, "messages") and isinstance(value, str) else value


def plain_columns(columns: dict[str, Any]) -> dict[str, Any]:
    return {name: plain_value(name, value) for name, value in columns.items()}


def read_documents(*folders: str) -> list[Document]:
    stored, documents = open_dataset(folders), []
    for index, ids in enumerate(stored):
        mask = None if stored.mask(index) is None else stored.mask(index).tolist()
        text = stored.text(index) if stored.has_text else stored.readable_text(index)
        source, columns = tuple(stored.source(index)), plain_columns(stored.kept(index))
        documents.append(Document(source, ids.tolist(), mask, columns, text))
    return documents


def check_totals(expected: Dataset, manifest: dict[str, Any]) -> None:
    lengths = [len(document.ids) for document in expected.documents]
    assert (manifest["documents"], manifest["tokens"]) == (len(lengths), sum(lengths))
    assert (manifest["lengths"]["min"], manifest["lengths"]["max"]) == (min(lengths), max(lengths))
    assert (manifest["prefix"], manifest["suffix"]) == (expected.prefix, expected.suffix)
    assert manifest["learned"] == sum(sum(document.mask or []) for document in expected.documents)
    assert manifest["rejected"] == len(expected.rejected)
    assert manifest["dtype"] == ("uint32" if expected.vocabulary.name == "llama3" else "uint16")
    assert sorted(manifest["kept"]) == sorted(expected.columns)


def check_in_python(expected: Dataset) -> None:
    stored, documents = open_dataset(expected.folder), expected.documents
    for found, document in zip_longest(read_documents(expected.folder), documents):
        assert found == document
    assert stored.has_text == expected.has_text
    assert stored[-1].tolist() == documents[-1].ids
    assert stored.column("length").tolist() == [len(document.ids) for document in documents]
    for name in {"id", "score", "loss", "chunk_end"}.intersection(expected.columns):
        values = [plain_value(name, value) for value in stored.column(name).tolist()]
        assert values == [document.columns[name] for document in documents]
    if not expected.is_chat:
        flat = [token for document in documents for token in document.ids]
        windows = [flat[start : start + 100] for start in range(0, len(flat) - 99, 100)]
        assert [window.tolist() for window in stored.windows(100)] == windows
    _check_batches(expected)
    removed = list(stored.removed())
    assert [(each.source, each.tokens) for each in removed] == [
        (each.document.source, len(each.document.ids)) for each in expected.removed
    ]
    for found, (_, match, similarity, reason) in zip(removed, expected.removed, strict=True):
        assert found.reason.startswith(reason)
        assert match is None or found.match == match
        assert similarity is None or found.similarity == pytest.approx(similarity, abs=1e-3)


def _check_batches(expected: Dataset) -> None:
    """They teach each learnable token once, but for a document's first. Text loses what fills no last row."""
    length, labels = 1000 if expected.is_chat else min(100, expected.tokens), []
    if not length:
        return
    for document in expected.documents:
        mask = document.mask or [1] * len(document.ids)
        labels += [token if place and mask[place] else -100 for place, token in enumerate(document.ids)]
    batches = open_dataset(expected.folder).batches(length, seed=None)
    found = [label for batch in batches for label in batch["labels"][0].tolist()]
    if expected.is_chat:
        assert sorted(label for label in found if label != -100) == sorted(label for label in labels if label != -100)
    else:
        assert found == labels[: len(labels) // length * length]


def check_in_commands(expected: Dataset, chance: random.Random) -> None:
    folder, count = expected.folder, len(expected.documents)
    assert f"is sound: {count:,} document" in command("verify", folder)
    check_totals(expected, json.loads(command("show", folder, "--json")))
    assert f"{expected.tokens:,} (uint" in command("show", folder)

    names = ["length", "_file", "_line", *["text"] * expected.has_text, *{"big"}.intersection(expected.columns)]
    rows = json.loads(command("query", folder, "--sql", f"SELECT {', '.join(names)} FROM documents", "--json"))
    for row, each in zip(rows, expected.documents, strict=True):
        own = {"length": len(each.ids), "_file": each.source[0], "_line": each.source[1], "text": each.text}
        assert row == {name: (each.columns | own)[name] for name in names}

    index = chance.randrange(count)
    shown, document = json.loads(command("show", folder, index, "--json")), expected.documents[index]
    source = shown["source"]["file"], shown["source"]["line"]
    assert (source, shown["tokens"], shown["mask"]) == (document.source, document.ids, document.mask)
    assert plain_columns(shown["kept"]) == document.columns
    assert "{}, line {}".format(*document.source) in command("show", folder, index)
    if expected.removed:
        assert f"removed {len(expected.removed):,} document" in command("show", folder, "--removed")


def check_over_http(expected: Dataset, server: Server, job_id: str, chance: random.Random) -> None:
    def get(path: str) -> Any:
        return server.get(f"/api/jobs/{job_id}/{path}")

    def place(record: dict[str, Any]) -> tuple[str, int]:
        return record["file"], record["line"]

    totals, count = get("dataset"), len(expected.documents)
    assert (totals["documents"], totals["tokens"], totals["removed"]) == (count, expected.tokens, len(expected.removed))
    index = chance.randrange(count)
    shown, document = get(f"documents/{index}"), expected.documents[index]
    assert (place(shown["source"]), shown["tokens"], shown["mask"]) == (document.source, document.ids, document.mask)
    assert shown["columns"].keys() == document.columns.keys()
    for name in {"id", "big", "chunk_end"}.intersection(document.columns):
        assert shown["columns"][name] == (None if document.columns[name] is None else str(document.columns[name]))
    removed = get("removed?limit=1000")["records"]
    assert [place(each["source"]) for each in removed] == [each.document.source for each in expected.removed]
    assert list(map(place, get("rejected")["records"])) == expected.rejected
