"""From Arrow's record batches to documents, without copying the text. Parquet and Arrow files share this."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import pyarrow as pa

from tokenmill_worker import _core
from tokenmill_worker.documents import TextBatch
from tokenmill_worker.readers.builder import Builder, no_text, quoted
from tokenmill_worker.readers.records import BATCH_SIZE, Records
from tokenmill_worker.readers.source import Source

# A batch is sized by the one before it, so this bounds the harm when rows suddenly grow.
_MAX_ROWS = 4096
_OFFSET_TYPES = {pa.string(): np.int32, pa.binary(): np.int32, pa.large_string(): np.int64, pa.large_binary(): np.int64}
_VIEW_TYPES = (pa.string_view(), pa.binary_view())


@contextmanager
def explained(source: Source, format_name: str) -> Iterator[None]:
    if source.compression:
        raise source.error(f"{format_name} is read in place, not through {source.compression.name}. Decompress it.")
    try:
        yield
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        detail = str(error).partition("\n")[0].partition(". ")[0].rstrip(".")[:200]
        raise source.error(f"it is cut short, damaged or not {format_name} ({detail}). Fetch it again.") from None


def needed_columns(source: Source, schema: pa.Schema) -> list[str] | None:
    """The columns to read, or None for all. Raises InputError if one is missing."""
    options = source.options
    types = dict(_paths(schema))
    for name in options.keep:
        if name not in types:
            raise source.error(f"no column {quoted([name])} to keep (found {quoted(types)}). Check --keep.")
    if options.chat:
        return None
    wanted = options.text_field
    if wanted not in types:
        lists = [path for path, kind in types.items() if wanted.startswith(f"{path}.") and hasattr(kind, "value_field")]
        if not lists:
            raise source.error(no_text("column", wanted, schema.names, [n for n in types if _is_text(types[n])]))
        wanted = lists[0]
    elif not (_is_text(types[wanted]) or pa.types.is_null(types[wanted])):
        raise source.error(
            f"the column {quoted([wanted])} holds {types[wanted]}, not text. Use --text-field or --chat."
        )
    if len(schema.get_all_field_indices(wanted)) > 1:
        raise source.error(f"several columns are named {quoted([wanted])}. Rename all but one.")
    return list(dict.fromkeys([wanted, *options.keep]))


def _paths(fields: pa.Schema | pa.StructType, prefix: str = "") -> Iterator[tuple[str, pa.DataType]]:
    for each in fields:
        yield prefix + each.name, each.type
        if pa.types.is_struct(each.type):
            yield from _paths(each.type, f"{prefix}{each.name}.")


def _is_text(kind: pa.DataType) -> bool:
    return _is_text(kind.value_type) if pa.types.is_dictionary(kind) else kind in _OFFSET_TYPES or kind in _VIEW_TYPES


def _column(batch: pa.RecordBatch, path: str) -> pa.Array | None:
    """The column at a dotted path, unless that leads through a list."""
    while path not in batch.schema.names:
        structs = [each.name for each in batch.schema if pa.types.is_struct(each.type)]
        if (name := next((name for name in structs if path.startswith(f"{name}.")), None)) is None:
            return None
        parent = batch.column(name)
        batch = pa.record_batch(parent.flatten(), names=[each.name for each in parent.type])
        path = path[len(name) + 1 :]
    column = batch.column(path)
    column = column.dictionary_decode() if pa.types.is_dictionary(column.type) else column
    if column.type in _VIEW_TYPES:
        return column.cast(pa.large_string() if column.type == pa.string_view() else pa.large_binary())
    return column


def next_rows(rows: int, batch: pa.RecordBatch, records: Records) -> int:
    """How many rows to ask for next, when asking for `rows` gave this batch."""
    fitting = batch.num_rows * BATCH_SIZE // max(records.size, batch.nbytes, 1)
    return int(max(1, min(fitting, rows * 8, _MAX_ROWS)))


def read_batch(source: Source, batch: pa.RecordBatch, *, position: int) -> Records:
    options = source.options
    first, last = source.lines_read + 1, source.lines_read + batch.num_rows
    kept = pa.table({name: _column(batch, name) for name in options.keep}) if options.keep else None
    if kept is not None:
        kept.validate(full=True)
    column = None if options.chat else _column(batch, options.text_field)
    if column is not None and (texts := _texts(column, options.max_record_size)):
        size = int(texts.offsets[-1] - texts.offsets[0]) + len(texts)
        numbers = np.arange(first, last + 1, dtype=np.uint64)
        return source.records(numbers, texts=texts, kept=kept, lines_read=last, size=size, position=position)
    rows = Builder(source, keep=False)
    if column is None:
        values = batch.to_pylist(maps_as_pydicts="lossy")
        used = [_add_row(source, rows, number, row, batch) for number, row in enumerate(values, first)]
    else:
        # As bytes, so that one text that is not UTF-8 costs one record.
        values = column.cast(pa.large_binary())
        used = [_add_text(source, rows, number, value) for number, value in enumerate(values, first)]
    kept = kept if kept is None or all(used) else kept.filter(used)
    return rows.finish(last, size=batch.nbytes, position=position, kept=kept)


def _add_row(source: Source, rows: Builder, number: int, row: object, batch: pa.RecordBatch) -> bool:
    limit = source.options.max_record_size
    if batch.get_total_buffer_size() > limit and batch.slice(number - source.lines_read - 1, 1).nbytes > limit:
        rows.reject(number, source.options.too_large)
        return False
    return rows.add(number, _without_nulls(row) if source.options.chat else row)


def _without_nulls(value: object) -> object:
    """A struct has the fields of every row, so a tool call would gain the arguments of all the others."""
    if isinstance(value, dict):
        return {name: _without_nulls(item) for name, item in value.items() if item is not None}
    return list(map(_without_nulls, value)) if isinstance(value, list) else value


def _add_text(source: Source, rows: Builder, number: int, value: pa.Scalar) -> bool:
    if value.is_valid and value.as_buffer().size > source.options.max_record_size:
        rows.reject(number, source.options.too_large)
        return False
    return rows.add(number, {source.options.text_field: value.as_py()})


def _texts(column: pa.Array, limit: int) -> TextBatch | None:
    """The column's own buffer, unless a value is null, too large or not UTF-8."""
    if column.null_count or column.type not in _OFFSET_TYPES:
        return None
    _, offset_buffer, data_buffer = column.buffers()
    offsets = np.frombuffer(offset_buffer, _OFFSET_TYPES[column.type], column.offset + len(column) + 1)[column.offset :]
    data = np.frombuffer(data_buffer or b"", np.uint8)[: offsets[-1]]
    # In valid UTF-8, each text is valid too if none begins in the middle of a character.
    beginnings = data[offsets[offsets < len(data)]]
    if np.diff(offsets).max() > limit or (beginnings >> 6 == 2).any() or not _core.is_utf8(data[offsets[0] :]):
        return None
    return TextBatch(data, offsets.astype(np.uint64))
