"""Parquet, cut between row groups and read a few pages at a time."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import pyarrow as pa
import pyarrow.parquet as pq

from tokenmill_worker.readers import columns
from tokenmill_worker.readers.formats import Format
from tokenmill_worker.readers.input_file import InputFile
from tokenmill_worker.readers.records import BATCH_SIZE, HELD_SIZE, Records

# Arrow's own allocator grows in steps of over 10 MB, at moments that depend on how far a thread has read ahead.
# `ParquetFile` takes no pool, so this is set for the process.
pa.set_memory_pool(pa.system_memory_pool())


def _open(source: InputFile) -> pq.ParquetFile:
    # Without a buffer size, or with pre-buffering, a row group's columns are fetched whole.
    return pq.ParquetFile(source.file, buffer_size=BATCH_SIZE, pre_buffer=False, page_checksum_verification=True)


def _starts(source: InputFile, file: pq.ParquetFile) -> list[int]:
    """About where each row group begins, from their sizes: the offsets in a footer are not always in order."""
    starts = [0]
    for index in range(file.num_row_groups):
        group = file.metadata.row_group(index)
        size = sum(group.column(column).total_compressed_size for column in range(group.num_columns))
        starts.append(min(starts[-1] + max(size, 0), source.slice.size - 1))
    return starts[:-1]


def _groups(source: InputFile, file: pq.ParquetFile) -> list[int]:
    return [index for index, at in enumerate(_starts(source, file)) if source.slice.start <= at < source.slice.stop]


def read(source: InputFile) -> Iterator[Records]:
    with columns.explained(source, "Parquet"):
        file = _open(source)
        names = columns.needed_columns(source, file.schema_arrow)
        names = _without_media(source, file) if names is None else names
        groups = _groups(source, file)
        _check_record_size(source, file, groups)
        total = sum(file.metadata.row_group(index).num_rows for index in groups)
        piece, rows = source.slice, 1
        for batch in file.iter_batches(rows, groups, names, use_threads=False) if total else ():
            position = piece.start + (piece.stop - piece.start) * (source.lines_read + batch.num_rows) // total
            records = columns.read_batch(source, batch, position=position)
            rows = columns.next_rows(rows, batch, records)
            file.reader.set_batch_size(rows)
            yield records
        if source.lines_read != total:
            raise source.error(f"it is damaged: it gave {source.lines_read:,} of {total:,} rows. Fetch it again.")


def _without_media(source: InputFile, file: pq.ParquetFile) -> list[str] | None:
    """Every column but the bytes of images and sounds that are not kept. See `arrow_values.without_media`."""
    paths = [".".join(path) for path in file.reader.column_paths]
    kept = tuple(f"{name}." for name in source.options.keep)
    needed = [
        path
        for path, column in zip(paths, file.schema, strict=True)
        if not (path.endswith(".bytes") and f"{path.removesuffix('bytes')}path" in paths)
        or (column.physical_type, column.logical_type.type) != ("BYTE_ARRAY", "NONE")
        or f"{path}.".startswith(kept)
    ]
    return needed if needed != paths else None


def _check_record_size(source: InputFile, file: pq.ParquetFile, groups: list[int]) -> None:
    """A page is decompressed whole, so stop before one that the footer shows to hold a huge record."""
    limit = max(source.options.max_record_size, HELD_SIZE)
    for index in groups:
        group = file.metadata.row_group(index)
        for column in map(group.column, range(group.num_columns)):
            is_text = column.path_in_schema == source.options.text_field
            if is_text and column.total_uncompressed_size > (limit + BATCH_SIZE) * max(group.num_rows, 1):
                raise source.error(f"in row group {index + 1}, {source.options.too_large}")


def cuts(source: InputFile, shard_size: int) -> Sequence[int]:
    with columns.explained(source, "Parquet"):
        starts = _starts(source, _open(source))
    found, even = [0], source.even_size(shard_size)
    for start, stop in pairwise((*starts, source.slice.size)):
        if start > found[-1] and (start - found[-1] >= even or stop - found[-1] > shard_size):
            found.append(start)
    return found[1:]


def count_lines(source: InputFile) -> int:
    with columns.explained(source, "Parquet"):
        file = _open(source)
        return sum(file.metadata.row_group(index).num_rows for index in _groups(source, file))


FORMAT = Format(read, cuts, count_lines, in_order=False, compressed=True)
