"""Arrow's file format (Feather 2), and the stream format that `datasets` saves."""

import mmap
from collections.abc import Iterator

import pyarrow as pa

from tokenmill import storage
from tokenmill_worker.readers import columns
from tokenmill_worker.readers.formats import Format
from tokenmill_worker.readers.input_file import InputFile
from tokenmill_worker.readers.records import Records

_END_OF_STREAM = bytes(4)


def read(source: InputFile) -> Iterator[Records]:
    entry = source.slice.entry
    # A record batch may be as large as the file. Mapped, only the rows at hand take memory.
    mapping = None if storage.is_remote(entry.location) else storage.map_file(entry.location)
    rows, begin = 1, 0
    with columns.explained(source, "Arrow"):
        file = pa.PythonFile(source.file, "r") if mapping is None else pa.BufferReader(mapping)
        for batch, end in _record_batches(source, file):
            batch.validate()
            done = 0
            while done < batch.num_rows:
                piece = batch.slice(done, rows)
                _check_offsets(piece)
                done += piece.num_rows
                records = columns.read_batch(source, piece, position=begin + (end - begin) * done // batch.num_rows)
                rows = columns.next_rows(rows, piece, records)
                yield records
                if isinstance(mapping, mmap.mmap):
                    mapping.madvise(mmap.MADV_DONTNEED)
                    if storage.stat(entry.location) != entry:
                        raise entry.changed()
            begin = end


def _check_offsets(batch: pa.RecordBatch) -> None:
    """The file's offsets are used as they are. Text is viewed as bytes, since its encoding is checked by record."""
    binary = {pa.string(): pa.binary(), pa.large_string(): pa.large_binary()}
    for column in batch.columns:
        (column.view(binary[column.type]) if column.type in binary else column).validate(full=True)


def _record_batches(source: InputFile, file: pa.NativeFile) -> Iterator[tuple[pa.RecordBatch, int]]:
    """The needed columns of each record batch, and about how far into the file it ends."""
    size = source.slice.size
    is_file = source.file.read(6) == b"ARROW1"
    source.file.seek(max(0, size - len(_END_OF_STREAM)))
    # A stream that is cut between two batches would otherwise read as a shorter one.
    if not is_file and source.file.read() != _END_OF_STREAM:
        raise pa.ArrowInvalid("no end-of-stream marker")
    source.file.seek(0)
    reader = (pa.ipc.open_file if is_file else pa.ipc.open_stream)(
        file, options=pa.ipc.IpcReadOptions(use_threads=False)
    )
    names = columns.needed_columns(source, reader.schema)
    wanted = [n for n in reader.schema.names if names is None or any(f"{path}.".startswith(f"{n}.") for path in names)]
    if is_file:
        for index in range(count := reader.num_record_batches):
            yield reader.get_batch(index).select(wanted), size * (index + 1) // count
    else:
        for batch in reader:
            yield batch.select(wanted), file.tell()


FORMAT = Format(read, in_order=False)
