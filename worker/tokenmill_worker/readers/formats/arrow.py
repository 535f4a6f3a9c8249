"""Arrow's file format (Feather 2), and the stream format that `datasets` saves."""

import mmap
from collections.abc import Iterator

import pyarrow as pa

from tokenmill import storage
from tokenmill_worker.readers import columns
from tokenmill_worker.readers.formats import Format
from tokenmill_worker.readers.records import BATCH_SIZE, Records
from tokenmill_worker.readers.source import Source

_END_OF_STREAM = bytes(4)
_MAX_ROWS = 16384


def read(source: Source) -> Iterator[Records]:
    entry = source.slice.entry
    # A record batch may be as large as the file. Mapped, only the rows at hand take memory.
    mapping = None if storage.is_remote(entry.location) else storage.map_file(entry.location)
    with columns.explained(source, "Arrow"):
        for batch, position in _record_batches(source, source.file if mapping is None else pa.BufferReader(mapping)):
            batch.validate()
            start, rows = 0, 1
            while start < batch.num_rows:
                piece = batch.slice(start, rows)
                _check_offsets(piece)
                records = columns.read_batch(source, piece, position=position)
                yield records
                if isinstance(mapping, mmap.mmap):
                    mapping.madvise(mmap.MADV_DONTNEED)
                    if storage.stat(entry.location) != entry:
                        raise entry.changed()
                start += rows
                rows = max(1, min(rows * BATCH_SIZE // max(records.size, 1), rows * 8, _MAX_ROWS))


def _check_offsets(batch: pa.RecordBatch) -> None:
    """The file's offsets are used as they are. Text is viewed as bytes, since its encoding is checked by record."""
    binary = {pa.string(): pa.binary(), pa.large_string(): pa.large_binary()}
    for column in batch.columns:
        (column.view(binary[column.type]) if column.type in binary else column).validate(full=True)


def _record_batches(source: Source, file: object) -> Iterator[tuple[pa.RecordBatch, int]]:
    """The needed columns of each record batch, and about how far into the file it ends."""
    size = source.slice.size
    is_file = source.file.read(6) == b"ARROW1"
    source.file.seek(max(0, size - len(_END_OF_STREAM)))
    # A stream that is cut between two batches would otherwise read as a shorter one.
    if not is_file and source.file.read() != _END_OF_STREAM:
        raise pa.ArrowInvalid("no end-of-stream marker")
    source.file.seek(0)
    stream = pa.PythonFile(file, "r") if file is source.file else file
    reader = (pa.ipc.open_file if is_file else pa.ipc.open_stream)(
        stream, options=pa.ipc.IpcReadOptions(use_threads=False)
    )
    names = columns.needed_columns(source, reader.schema)
    wanted = [n for n in reader.schema.names if names is None or any(f"{path}.".startswith(f"{n}.") for path in names)]
    if is_file:
        for index in range(count := reader.num_record_batches):
            yield reader.get_batch(index).select(wanted), size * (index + 1) // count
    else:
        for batch in reader:
            yield batch.select(wanted), stream.tell()


FORMAT = Format(read)
