"""The stored layout's arrays, merged."""

from collections.abc import Iterable, Iterator
from functools import cache

from tokenmill import layout
from tokenmill_worker.documents import Documents
from tokenmill_worker.exporters.base import LOCAL_ONLY, SEQ_LENGTHS, Exporter, Piece, PiecedPart, Written, write_flat

SEQUENCES = f".{SEQ_LENGTHS}.npy"


def write(piece: Piece, batches: Iterable[Documents]) -> None:
    masks = cache(lambda: piece.place(layout.MASK, layout.NPY_HEADER_SIZE, 1))
    sequences = cache(lambda: piece.save(SEQ_LENGTHS))

    def with_the_rest(rows: Documents) -> Documents:
        if rows.mask is not None:
            masks().write(rows.mask)
        if rows.columns is not None:
            sequences().write(rows.columns[SEQ_LENGTHS].combine_chunks().flatten().to_numpy())
        return rows

    write_flat(piece, map(with_the_rest, batches), suffix=layout.TOKENS, header_size=layout.NPY_HEADER_SIZE)


def join(part: PiecedPart) -> None:
    part.start(layout.TOKENS, layout.npy_header(part.dtype.str, (part.tokens,)))
    part.start(layout.MASK, layout.npy_header("|u1", (part.tokens,)))
    offsets = part.create(layout.OFFSETS)
    offsets.write(layout.npy_header("<u8", (part.rows + 1,)) + bytes(8))
    for ends, _ in part.ends():
        offsets.write(ends)
    if part.record["pack"]:
        sequences = part.create(SEQUENCES)
        sequences.write(layout.npy_header("<i4", (sum(map(len, part.saved(SEQ_LENGTHS))) // 4,)))
        for data in part.saved(SEQ_LENGTHS):
            sequences.write(data)


def settings(written: Written) -> Iterator[str]:
    arrays = {"tokens": layout.TOKENS, "offsets": layout.OFFSETS}
    if written.manifest["mask"]:
        arrays["mask"] = layout.MASK
    if written.record["pack"]:
        arrays[SEQ_LENGTHS] = SEQUENCES
    for split in written.parts:
        for name, suffix in arrays.items():
            variable = name if split == "train" else f"{split}_{name}"
            yield written.assignment(variable, split, suffix, "np.load({}, mmap_mode='r')")
    yield "# Row i of a part is its tokens[offsets[i]:offsets[i + 1]]."
    yield from written.template_note()
    if written.is_remote:
        yield LOCAL_ONLY


EXPORTER = Exporter(
    write=write, join=join, settings=settings, suffixes=(layout.TOKENS, layout.OFFSETS, layout.MASK, SEQUENCES)
)
