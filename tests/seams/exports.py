"""The model of `export`, and a reader for each format that follows its documented layout."""

import io
import json
import struct
from collections.abc import Iterator
from itertools import accumulate, pairwise, zip_longest
from typing import Any

import numpy as np
import pyarrow.parquet
from xxhash import xxh3_64_intdigest

from tests.seams.checks import plain_columns
from tests.seams.model import Dataset, Document, Files, Job, RefusedError, joined
from tests.seams.scene import Scene
from tests.support.datasets import contents

# One document, or one piece of it in a pack: its ids, and what else the format holds.
Row = dict[str, Any]

WITH_MASKS = ["parquet", "npy"]
END_TO_END = ["megatron", "datatrove", "raw", "llmc"]


def draw(scene: Scene) -> Job:
    inputs, chance = scene.inputs(), scene.chance
    may_lose_masks = not inputs[0].is_chat or scene.sometimes(0.1)
    options = {
        "format": chance.choice(["parquet", "jsonl", "jsonl", *WITH_MASKS, *(END_TO_END if may_lose_masks else [])])
    }
    options |= scene.some(0.4, shuffle=chance.randrange(100), split=0.4, part_size=1500)
    if options["format"] in WITH_MASKS:
        options |= scene.some(0.4, pack=chance.choice([50, 400]))
    if options["format"] == "parquet":
        options |= scene.some(0.3, labels=True)
    if options["format"] in ("parquet", "jsonl") and ("pack" not in options or scene.sometimes(0.1)):
        options |= scene.some(0.4, text=True)
    if not inputs[0].vocabulary.has_eos and (options["format"] in END_TO_END or "pack" in options):
        options["eos_token"] = inputs[0].vocabulary.eos_text
    return Job("export", inputs, options)


def model(job: Job) -> dict[str, list[Row]]:
    """The rows of each split, in the dataset's order."""
    dataset, options = joined(job.inputs), job.options
    if options.get("text") and "pack" in options:
        raise RefusedError("pack")
    if options.get("text") or options["format"] == "jsonl":
        dataset.require_text()
    if dataset.is_chat and options["format"] == "jsonl" and not (dataset.columns or options.get("text")):
        raise RefusedError("keep")
    if dataset.is_chat and options["format"] in END_TO_END:
        raise RefusedError("mask")
    if dataset.is_chat and any(len(document.ids) > options.get("pack", 10**9) for document in dataset.documents):
        raise RefusedError("chat")
    splits: dict[str, list[Row]] = {"train": []} | ({"validation": []} if "split" in options else {})
    for document in dataset.documents:
        splits[_side(document, options["split"]) if "split" in options else "train"] += _rows(
            dataset, document, options
        )
    if not all(splits.values()):
        raise RefusedError("leaves none")
    return splits


def _side(document: Document, share: float) -> str:
    if document.record is None:
        raise RefusedError("chunks")
    key = xxh3_64_intdigest(struct.pack(f"<{len(document.record)}I", *document.record))
    return "validation" if key < share * 2**64 else "train"


def check(job: Job, expected: dict[str, list[Row]], files: dict[str, bytes]) -> None:
    """`files` are those of the export's folder."""
    options, width = job.options, 4 if job.inputs[0].vocabulary.name == "llama3" else 2
    for split, rows in expected.items():
        own = {name: data for name, data in sorted(files.items()) if name.rpartition("/")[2].startswith(split)}
        found = list(_READERS[options["format"]](own, f"<u{width}", options.get("pack")))
        if not job.inputs[0].knows_json:
            found = list(map(plain_columns, found))
        if options["format"] in ("raw", "llmc"):
            # They do not say where a document ends.
            found, rows = ([token for row in each for token in row["ids"]] for each in (found, rows))
        if "shuffle" in options or "pack" in options:
            _check_in_any_order(found, rows)
        else:
            for row, wanted in zip_longest(found, rows):
                assert row == wanted


def as_files(folder: str) -> Files:
    """A JSONL export, as the input of `tokenize`."""
    records = {
        (f"{folder}/{name}", number): json.loads(line)
        for name, data in sorted(contents(folder, ".jsonl").items())
        for number, line in enumerate(data.splitlines(), 1)
    }
    return Files(folder, records, is_chat=False, columns=[])


def _check_in_any_order(found: list[Any], expected: list[Any]) -> None:
    left = list(expected)
    for row in found:
        assert row in left
        left.remove(row)
    assert not left


def _rows(dataset: Dataset, document: Document, options: dict[str, Any]) -> Iterator[Row]:
    name, pack, ids = options["format"], options.get("pack"), document.ids
    columns = document.columns
    if options.get("text"):
        columns = columns | {"text": document.text, "_file": document.source[0], "_line": document.source[1]}
    if name == "jsonl":
        yield columns if dataset.is_chat else {"text": document.text} | columns
        return
    eos = dataset.suffix or [dataset.vocabulary.eos]
    if name == "llmc":
        ids = (
            ids if dataset.prefix and "eos_token" not in options else eos[-1:] + dataset.prefix + dataset.body(document)
        )
    elif (name in END_TO_END or (pack and not dataset.is_chat)) and not dataset.suffix:
        ids = ids + eos
    for piece in [ids[start : start + pack] for start in range(0, len(ids), pack)] if pack else [ids]:
        row: Row = {"ids": piece}
        if name == "npy" and dataset.is_chat:
            row["mask"] = document.mask
        if name == "parquet":
            row |= columns
            if dataset.is_chat or options.get("labels"):
                mask = document.mask or [1] * len(piece)
                row["labels"] = [token if is_learnt else -100 for token, is_learnt in zip(piece, mask, strict=True)]
        yield row


def _cut(values: list[int], ends: list[int]) -> list[list[int]]:
    assert (ends or [0])[-1] == len(values)
    return [values[start:stop] for start, stop in pairwise([0, *ends])]


def _stems(files: dict[str, bytes], suffix: str) -> list[str]:
    return [name.removesuffix(suffix) for name in files if name.endswith(suffix)]


def _parquet(files: dict[str, bytes], dtype: str, pack: int | None) -> Iterator[Row]:
    for data in files.values():
        for row in pyarrow.parquet.read_table(io.BytesIO(data)).to_pylist():
            tokens = {"ids": row.pop("input_ids")} | ({"labels": row.pop("labels")} if "labels" in row else {})
            assert row.pop("attention_mask") == [1] * len(tokens["ids"])
            if not pack:
                yield tokens | plain_columns(row)
                continue
            ends = list(accumulate(row.pop("seq_lengths")))
            assert ends[-1] <= pack
            row |= {name: _cut(values, ends) for name, values in tokens.items()}
            yield from (plain_columns(dict(zip(row, each, strict=True))) for each in zip(*row.values(), strict=True))


def _jsonl(files: dict[str, bytes], dtype: str, pack: None) -> Iterator[Row]:
    for line in b"".join(files.values()).splitlines():
        row = json.loads(line)
        # Its numbers have just the digits that a float32 needs.
        for name, value in row.items():
            if name.startswith(("loss", "embedding")) and isinstance(value, float | list):
                row[name] = np.array(value, np.float32).tolist()
        yield row


def _npy(files: dict[str, bytes], dtype: str, pack: int | None) -> Iterator[Row]:
    arrays = {name: np.load(io.BytesIO(data)).tolist() for name, data in files.items()}
    for stem in _stems(files, ".tokens.npy"):
        ends = arrays[f"{stem}.offsets.npy"][1:]
        if pack:
            rows, ends = ends, list(accumulate(arrays[f"{stem}.seq_lengths.npy"]))
            assert set(rows) <= set(ends) and all(stop - start <= pack for start, stop in pairwise([0, *rows]))
        columns = {"ids": _cut(arrays[f"{stem}.tokens.npy"], ends)}
        if f"{stem}.mask.npy" in arrays:
            columns["mask"] = _cut(arrays[f"{stem}.mask.npy"], ends)
        yield from (dict(zip(columns, each, strict=True)) for each in zip(*columns.values(), strict=True))


def _megatron(files: dict[str, bytes], dtype: str, pack: None) -> Iterator[Row]:
    for stem in _stems(files, ".idx"):
        index = files[f"{stem}.idx"]
        _, _, code, count, _ = struct.unpack_from("<9sQBQQ", index)
        lengths, places = np.frombuffer(index, "<i4", count, 34), np.frombuffer(index, "<i8", count, 34 + 4 * count)
        for length, place in zip(lengths, places, strict=True):
            yield {"ids": np.frombuffer(files[f"{stem}.bin"], {8: "<u2", 4: "<i4"}[code], length, place).tolist()}


def _datatrove(files: dict[str, bytes], dtype: str, pack: None) -> Iterator[Row]:
    for stem in _stems(files, ".ds"):
        ends = np.frombuffer(files[f"{stem}.ds.index"], "<u8").tolist()
        yield from ({"ids": ids} for ids in _cut(np.frombuffer(files[f"{stem}.ds"], dtype).tolist(), ends))


def _raw(files: dict[str, bytes], dtype: str, pack: None) -> Iterator[Row]:
    return ({"ids": np.frombuffer(data, dtype).tolist()} for data in files.values())


def _llmc(files: dict[str, bytes], dtype: str, pack: None) -> Iterator[Row]:
    for data in files.values():
        ids = np.frombuffer(data, dtype, offset=1024).tolist()
        assert struct.unpack_from("<3i", data)[2] == len(ids)
        yield {"ids": ids}


_READERS = {
    "parquet": _parquet,
    "jsonl": _jsonl,
    "npy": _npy,
    "megatron": _megatron,
    "datatrove": _datatrove,
    "raw": _raw,
    "llmc": _llmc,
}
