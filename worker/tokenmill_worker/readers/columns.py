"""From Arrow's record batches to documents, without copying the text. Parquet and Arrow files share this."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import pyarrow as pa

from tokenmill.wording import option
from tokenmill_worker import _core
from tokenmill_worker.documents import TextBatch
from tokenmill_worker.readers import arrow_values as values
from tokenmill_worker.readers.builder import TOO_DEEP, Builder, no_text, quoted
from tokenmill_worker.readers.input_file import InputFile
from tokenmill_worker.readers.records import BATCH_SIZE, Records

# A batch is sized by the one before it, so this bounds the harm when rows suddenly grow.
_MAX_ROWS = 4096


@contextmanager
def explained(source: InputFile, format_name: str) -> Iterator[None]:
    if source.compression:
        raise source.error(f"{format_name} is read in place, not through {source.compression.name}. Decompress it.")
    try:
        yield
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        detail = str(error).partition("\n")[0].partition(". ")[0].rstrip(".")[:200]
        raise source.error(f"it is cut short, damaged or not {format_name} ({detail}). Fetch it again.") from None


def needed_columns(source: InputFile, schema: pa.Schema) -> list[str] | None:
    """The columns to read, or None for all. Raises InputError if one is missing."""
    if source.options.keep_all:
        _keep_all(source, schema)
    options = source.options
    types = dict(_paths(schema))
    kept = [_stored_as(name, types) for name in options.keep]
    for name, stored in zip(options.keep, kept, strict=True):
        if stored is None or (stored != name and not values.has_json(types[stored])):
            raise source.error(f"no column {quoted([name])} to keep (found {quoted(types)}). Check {option('keep')}.")
    if options.chat:
        return None
    if (wanted := _stored_as(options.text_field, types)) is None:
        texts = [name for name, kind in types.items() if values.is_text(kind)]
        raise source.error(no_text("column", options.text_field, schema.names, texts))
    if wanted == options.text_field and not (values.is_text(types[wanted]) or pa.types.is_null(types[wanted])):
        raise source.error(
            f"the column {quoted([wanted])} holds {types[wanted]}, not text. "
            f"Use {option('text_field')} or {option('chat', True)}."
        )
    if len(schema.get_all_field_indices(wanted)) > 1:
        raise source.error(f"several columns are named {quoted([wanted])}. Rename all but one.")
    return list(dict.fromkeys(filter(None, [wanted, *kept])))


def _keep_all(source: InputFile, schema: pa.Schema) -> None:
    if repeated := [name for name, count in Counter(schema.names).items() if count > 1]:
        raise source.error(f"several columns are named {quoted(repeated[:1])}. Rename all but one.")
    columns = pa.struct(schema)
    source.keep_too((columns if source.options.chat else values.without(columns, source.options.text_field)).names)


def _stored_as(path: str, types: dict[str, pa.DataType]) -> str | None:
    """The path itself, or else that of the list or JSON into which it leads."""
    holders = (name for name, kind in types.items() if values.is_list(kind) or isinstance(kind, pa.JsonType))
    return path if path in types else next((name for name in holders if path.startswith(f"{name}.")), None)


def _paths(fields: pa.Schema | pa.StructType, prefix: str = "") -> Iterator[tuple[str, pa.DataType]]:
    for each in fields:
        yield prefix + each.name, each.type
        if pa.types.is_struct(each.type):
            yield from _paths(each.type, f"{prefix}{each.name}.")


def _column(batch: pa.RecordBatch, path: str) -> pa.Array | None:
    """The column at a dotted path, unless that leads through a list or holds JSON, which are read row by row."""
    while path not in batch.schema.names:
        structs = [each.name for each in batch.schema if pa.types.is_struct(each.type)]
        if (name := next((name for name in structs if path.startswith(f"{name}.")), None)) is None:
            return None
        parent = batch.column(name)
        batch = pa.record_batch(parent.flatten(), names=[each.name for each in parent.type])
        path = path[len(name) + 1 :]
    column = batch.column(path)
    if values.has_json(column.type):
        return None
    column = column.dictionary_decode() if pa.types.is_dictionary(column.type) else column
    if column.type in values.VIEW_TYPES:
        return column.cast(pa.large_string() if column.type == pa.string_view() else pa.large_binary())
    return column


def next_rows(rows: int, batch: pa.RecordBatch, records: Records) -> int:
    """How many rows to ask for next, when asking for `rows` gave this batch."""
    fitting = batch.num_rows * BATCH_SIZE // max(records.size, 1)
    return int(max(1, min(fitting, rows * 8, _MAX_ROWS)))


def read_batch(source: InputFile, batch: pa.RecordBatch, *, position: int) -> Records:
    options = source.options
    first, last = source.lines_read + 1, source.lines_read + batch.num_rows
    typed = {name: column for name in options.keep if (column := _column(batch, name)) is not None}
    holder, _, path = options.text_field.partition(".")
    if options.keeps_the_rest and path and holder in typed and pa.types.is_struct(typed[holder].type):
        typed[holder] = typed[holder].cast(values.without(typed[holder].type, path))
    for each in typed.values():
        each.validate(full=True)
    column = None if options.chat else _column(batch, options.text_field)
    if len(typed) < len(options.keep):
        column = None
    size = batch.nbytes
    if column is not None and (texts := _texts(column, options.max_record_size)):
        size = max(size, int(texts.offsets[-1] - texts.offsets[0]) + len(texts))
        numbers = np.arange(first, last + 1, dtype=np.uint64)
        return source.records(numbers, texts=texts, kept=typed, lines_read=last, size=size, position=position)
    builder = Builder(source, typed=typed)
    if column is None:
        used = list(_add_rows(source, builder, batch))
    else:
        # As bytes, so that one text that is not UTF-8 costs one record.
        cells = column.cast(pa.large_binary())
        used = [_add_text(source, builder, number, value) for number, value in enumerate(cells, first)]
    typed = typed if all(used) else {name: each.filter(used) for name, each in typed.items()}
    return builder.finish(last, size=max(size, builder.size), position=position, typed=typed)


def _add_rows(source: InputFile, builder: Builder, batch: pa.RecordBatch) -> Iterator[bool]:
    """Yields whether each row is used."""
    options, rows = source.options, batch.to_struct_array()
    if options.chat and (lean := values.without_media(rows.type)) != rows.type:
        rows = rows.cast(lean)
    decode = values.decoder(rows.type, nulls=not options.chat)
    assert decode is not None
    is_large = rows.get_total_buffer_size() > options.max_record_size
    for index, row in enumerate(rows.to_pylist(maps_as_pydicts="lossy")):
        number = source.lines_read + 1 + index
        try:
            reason = options.too_large if is_large and rows.slice(index, 1).nbytes > options.max_record_size else ""
            row = None if reason else decode(row)
        except RecursionError:
            reason = TOO_DEEP
        except ValueError as error:
            reason = f"a column of type JSON holds something else ({error}). Mend it."
        if reason:
            builder.reject(number, reason)
        yield not reason and builder.add(number, row)


def _add_text(source: InputFile, builder: Builder, number: int, value: pa.Scalar) -> bool:
    if value.is_valid and value.as_buffer().size > source.options.max_record_size:
        builder.reject(number, source.options.too_large)
        return False
    return builder.add(number, {source.options.text_field: value.as_py()})


def _texts(column: pa.Array, limit: int) -> TextBatch | None:
    """The column's own buffer, unless a value is null, too large or not UTF-8."""
    if column.null_count or column.type not in values.OFFSET_TYPES:
        return None
    offsets = values.text_offsets(column)
    data = np.frombuffer(column.buffers()[2] or b"", np.uint8)[: offsets[-1]]
    # In valid UTF-8, each text is valid too if none begins in the middle of a character.
    beginnings = data[offsets[offsets < len(data)]]
    if np.diff(offsets).max() > limit or (beginnings >> 6 == 2).any() or not _core.is_utf8(data[offsets[0] :]):
        return None
    return TextBatch(data, offsets.astype(np.uint64))
