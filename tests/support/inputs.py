"""Writes one corpus in every input format, and reads inputs back as plain lists."""

import bz2
import csv
import gzip
import io
import json
import lzma
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from tokenmill.dataset.columns import conform, shown_schema
from tokenmill.jobs.flags import as_flag
from tokenmill.wording import spell
from tokenmill_worker import readers

Rows = list[dict[str, Any]]


def as_jsonl(rows: Rows) -> bytes:
    return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows).encode()


def as_csv(rows: Rows, delimiter: str = ",") -> bytes:
    file = io.StringIO()
    writer = csv.DictWriter(file, list(rows[0]), delimiter=delimiter)
    writer.writeheader()
    writer.writerows(rows)
    return file.getvalue().encode()


def as_parquet(rows: Rows | pa.Table, **options: Any) -> bytes:
    file = io.BytesIO()
    pq.write_table(pa.Table.from_pylist(rows) if isinstance(rows, list) else rows, file, **options)
    return file.getvalue()


def as_arrow(
    rows: Rows | pa.Table, *, stream: bool = False, compression: str | None = None, batch_rows: int = 7
) -> bytes:
    table, file = pa.Table.from_pylist(rows) if isinstance(rows, list) else rows, io.BytesIO()
    options = pa.ipc.IpcWriteOptions(compression=compression)
    with (pa.ipc.new_stream if stream else pa.ipc.new_file)(file, table.schema, options=options) as writer:
        writer.write_table(table, max_chunksize=batch_rows)
    return file.getvalue()


COMPRESSORS: dict[str, Callable[[bytes], bytes]] = {
    "gz": gzip.compress,
    "zst": lambda data: pa.compress(data, "zstd", asbytes=True),
    "bz2": bz2.compress,
    "xz": lambda data: lzma.compress(data, preset=0),
}
# By file name.
WRITERS: dict[str, Callable[[Rows], bytes]] = {
    "lines.jsonl": as_jsonl,
    "escaped.ndjson": lambda rows: "\n".join(map(json.dumps, rows)).encode(),
    "lines.json": as_jsonl,
    "array.json": lambda rows: json.dumps(rows).encode(),
    "indented.json": lambda rows: json.dumps(rows, indent=2, ensure_ascii=False).encode(),
    "objects.json": lambda rows: "\n".join(json.dumps(row, indent=2) for row in rows).encode(),
    "commas.csv": as_csv,
    "semicolons.csv": lambda rows: as_csv(rows, ";"),
    "tabs.tsv": lambda rows: as_csv(rows, "\t"),
    "groups.parquet": lambda rows: as_parquet(rows, row_group_size=7),
    "zstd.parquet": lambda rows: as_parquet(rows, compression="zstd", use_dictionary=False),
    "file.arrow": as_arrow,
    "stream.arrow": lambda rows: as_arrow(rows, stream=True),
    "lz4.feather": lambda rows: as_arrow(rows, compression="lz4"),
    "array.json.gz": lambda rows: gzip.compress(json.dumps(rows).encode()),
    "commas.csv.gz": lambda rows: gzip.compress(as_csv(rows)),
    **{f"lines.jsonl.{suffix}": lambda rows, pack=pack: pack(as_jsonl(rows)) for suffix, pack in COMPRESSORS.items()},
}


@dataclass
class Read:
    texts: list[str] = field(default_factory=list)
    rows: Rows = field(default_factory=list)
    files: list[str] = field(default_factory=list)
    lines: list[int] = field(default_factory=list)
    kept: Rows = field(default_factory=list)
    weights: list[int] = field(default_factory=list)
    rejects: dict[int, str] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)
    replaced: int = 0
    shards: list[readers.Shard] = field(default_factory=list)


def read(*patterns: str | Path, shard_size: int = 64 << 20, out: str | None = None, **options: Any) -> Read:
    """Plan and read as a job does, with lines counted from the start of their file."""
    result, chosen, given = Read(), readers.ReadOptions(**options), list(map(str, patterns))
    entries = readers.find_inputs(given, out=out, skipped=result.skipped.__setitem__)
    for planned in readers.cut_shards(entries, chosen, shard_size):
        shard = readers.Shard.from_json(json.loads(json.dumps(planned.to_json())), inputs=given)
        result.shards.append(shard)
        before = [readers.first_line(piece, chosen) - 1 for piece in shard.slices]
        for batch in readers.read_shard(shard, chosen):
            result.texts += [batch.texts.text(i).decode() for i in range(len(batch))] if batch.texts else []
            result.rows += batch.rows or []
            result.files += [shard.slices[index].location for index in batch.slices]
            result.lines += [before[index] + int(line) for index, line in zip(batch.slices, batch.lines, strict=True)]
            result.kept += conform(batch.kept, shown_schema(batch.kept.schema)).to_pylist() if batch.kept else []
            result.weights += batch.weights().tolist()
            result.rejects |= {before[each.slice] + each.line: spell(each.reason, as_flag) for each in batch.rejects}
            result.replaced += batch.replaced
        assert batch.progress == shard.size
    return result


def saved(folder: Path, name: str, data: bytes | str) -> Path:
    path = folder / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data.encode() if isinstance(data, str) else data)
    return path
