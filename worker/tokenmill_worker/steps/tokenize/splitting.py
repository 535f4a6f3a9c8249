"""`--overlong split`: each long record becomes several, before any of them is stored."""

from dataclasses import replace

import numpy as np

from tokenmill.errors import InputError
from tokenmill.results import Chunk
from tokenmill_worker.documents import TextBatch
from tokenmill_worker.readers import Records, Reject
from tokenmill_worker.tokenizer.chunks import Cutter

# Where each document lies in its record's text, in characters.
COLUMNS = ["chunk_start", "chunk_end"]


def split_records(records: Records, overlong: set[int], cutter: Cutter) -> tuple[Records, dict[str, int]]:
    """The records with those at `overlong` cut into chunks, and the counts that this changes."""
    import pyarrow

    assert records.texts is not None
    chunks: list[Chunk] = []
    origins: list[int] = []
    rejects, split, text_bytes = [*records.rejects], 0, 0
    for index in range(len(records)):
        text = (data := records.texts.text(index)).decode()
        try:
            found = list(cutter.chunks(text)) if index in overlong else [Chunk(text, 0, len(text))]
        except InputError as error:
            rejects.append(Reject(int(records.slices[index]), int(records.lines[index]), error.message))
            continue
        chunks += found
        origins += [index] * len(found)
        split += len(found) > 1
        text_bytes += len(data)

    rows = np.array(origins, np.int64)
    kept = {} if records.kept is None else {name: records.kept[name].take(rows) for name in records.kept.column_names}
    ranges = np.array([chunk[1:] for chunk in chunks], np.int64).reshape(-1, 2)
    if COLUMNS[0] in kept:
        if not pyarrow.types.is_integer(kept[COLUMNS[0]].type):
            raise InputError(f'The input has a column "{COLUMNS[0]}", where a chunk\'s start would go. Leave it out.')
        # A chunk that is cut again still counts from the start of its record.
        ranges += kept[COLUMNS[0]].fill_null(0).to_numpy().astype(np.int64)[:, None]
    texts = TextBatch.of([chunk.text.encode() for chunk in chunks])
    return replace(
        records,
        texts=texts,
        slices=records.slices[rows],
        lines=records.lines[rows],
        sources=None if records.sources is None else records.sources[rows],
        split_keys=None if records.split_keys is None else records.split_keys[rows],
        kept=pyarrow.table(kept | dict(zip(COLUMNS, ranges.T, strict=True))),
        kept_sizes=None,
        rejects=rejects,
    ), {"split": split, "text_bytes": text_bytes - len(texts.data)}  # An overlap is read only once.
