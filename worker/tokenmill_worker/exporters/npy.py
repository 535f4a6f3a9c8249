"""The stored layout's arrays, merged."""

from collections.abc import Iterable, Iterator
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from tokenmill import layout
from tokenmill_worker.exporters.base import Exporter, Rows, Target, Written

SEQ_LENGTHS = ".seq_lengths.npy"


def write(target: Target, batches: Iterable[Rows]) -> None:
    files: dict[str, tuple[BinaryIO, np.dtype[Any]]] = {}

    def append(suffix: str, array: NDArray[Any]) -> None:
        if suffix not in files:
            files[suffix] = target.open(suffix), array.dtype
            files[suffix][0].write(bytes(layout.NPY_HEADER_SIZE))
        files[suffix][0].write(array.data)

    append(layout.OFFSETS, np.zeros(1, "<u8"))
    tokens = 0
    for rows in batches:
        append(layout.TOKENS, rows.ids)
        append(layout.OFFSETS, (rows.offsets[1:] + tokens).astype("<u8"))
        if rows.mask is not None:
            append(layout.MASK, rows.mask)
        if rows.seq_lengths is not None:
            append(SEQ_LENGTHS, rows.seq_lengths.flatten().to_numpy())
        tokens += len(rows.ids)
    for file, dtype in files.values():
        count = (file.tell() - layout.NPY_HEADER_SIZE) // dtype.itemsize
        file.seek(0)
        file.write(layout.npy_header(dtype.str, (count,)))


def settings(written: Written) -> Iterator[str]:
    prefix = next(prefix for parts in written.parts.values() for prefix in parts)
    yield f"tokens = np.load({prefix + layout.TOKENS!r}, mmap_mode='r')"
    yield f"offsets = np.load({prefix + layout.OFFSETS!r}, mmap_mode='r')"
    yield "# Row i is tokens[offsets[i]:offsets[i + 1]]."


EXPORTER = Exporter(write=write, settings=settings, suffixes=(layout.TOKENS, layout.OFFSETS, layout.MASK, SEQ_LENGTHS))
