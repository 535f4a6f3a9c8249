"""The phase that weighs: it cuts each part into blocks, and chooses each document's split."""

from base64 import b64encode
from functools import partial
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from tokenmill.errors import DatasetError
from tokenmill.layout import Json
from tokenmill.wording import option
from tokenmill_worker.documents import Documents, record_keys
from tokenmill_worker.steps import Counts
from tokenmill_worker.steps.export.blocks import BLOCKS, MAX_BLOCK
from tokenmill_worker.steps.export.job import Export
from tokenmill_worker.store.reading import read_part

# Hashing makes Python objects for each document, so it takes this many at a time.
_HASHED_AT_ONCE = 1 << 16


def is_validation(documents: Documents, manifest: Json, share: float) -> NDArray[np.bool_]:
    """A record's own ids choose its side, so it stays there as the data grows, and so do its copies and its chunks."""
    added = len(manifest["prefix"]), len(manifest["suffix"])
    batches = (documents.slice(at, at + _HASHED_AT_ONCE) for at in range(0, len(documents), _HASHED_AT_ONCE))
    keys = np.concatenate([record_keys(batch, *added) for batch in batches])
    return keys < np.uint64(min(share * 2**64, 2**64 - 1))


def weigh(export: Export, index: int) -> Counts:
    part, share = export.dataset.parts[index], export.spec.split
    documents = read_part(part)
    held = is_validation(documents, export.dataset.manifest, share) if share else np.zeros(len(documents), np.bool_)
    extra = 1 + export.columns.size(part, export.context.tick) // (4 * len(documents))
    lengths = documents.lengths
    positions = (lengths + extra).cumsum() - (lengths + extra)
    edges = [*np.flatnonzero(np.diff(positions // MAX_BLOCK, prepend=-1)).tolist(), len(documents)]
    blocks = []
    for start, stop in pairwise(edges):
        sides = (lengths[start:stop][held[start:stop] == side] for side in (False, True))
        sizes = [number for side in sides for number in (len(side), int(side.sum()), int((side + extra).sum()))]
        blocks.append([index, start, stop, extra, *sizes])
    note = {"blocks": blocks, "held": b64encode(np.packbits(held).data).decode()}
    return export.write_note("weigh", index, export.counts(len(documents), len(documents.ids)), note)


def gather(export: Export) -> None:
    notes = export.folder.map(partial(export.read_note, "weigh"), range(len(export.dataset.parts)))
    blocks = [block for note in notes for block in note["blocks"]]
    for split, column, advice in (("training", 4, "Lower"), ("validation", 7, "Raise")):
        if export.spec.split and not any(block[column] for block in blocks):
            export.withdraw()
            raise DatasetError(
                f"{option('split', export.spec.split)} leaves none of the {len(export.dataset):,} documents of "
                f"{export.dataset.name} for {split}: a hash of its ids chooses each one's side. "
                f"{advice} {option('split')}, or add documents."
            )
    export.folder.write_note(BLOCKS, {"blocks": blocks})
