"""The dataset as blocks of bounded size, with each document's split.

A document weighs its tokens, plus one that gives an empty document a place, plus one for each four bytes that
it brings along, such as columns.
"""

from base64 import b64decode, b64encode
from functools import partial
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from tokenmill.errors import DatasetError
from tokenmill.layout import Json
from tokenmill.wording import option
from tokenmill_worker.documents import Documents, record_keys
from tokenmill_worker.steps import Counts
from tokenmill_worker.store.order import Block
from tokenmill_worker.store.reading import read_part

if TYPE_CHECKING:
    from tokenmill_worker.steps.export.job import Export

# The notes that sum up the first two phases.
BLOCKS, BUCKETS = "blocks", "buckets"
# A heavier part is read as several blocks.
MAX_BLOCK = 1 << 25


def is_validation(documents: Documents, manifest: Json, share: float) -> NDArray[np.bool_]:
    """A record's own ids choose its side, so it stays there as the data grows, and so do its copies and its chunks."""
    keys = record_keys(documents, len(manifest["prefix"]), len(manifest["suffix"]))
    return keys < np.uint64(min(share * 2**64, 2**64 - 1))


def weigh(export: "Export", index: int) -> Counts:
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


def gather(export: "Export") -> None:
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


class Blocks:
    """The blocks, in the dataset's order."""

    def __init__(self, export: "Export") -> None:
        self._export = export
        if export.is_weighed:
            self._note = export.read_note(BLOCKS)
        else:
            sizes = ((part.documents, part.token_count) for part in export.dataset.parts)
            rows = [[at, 0, size[0], 1, *size, sum(size), 0, 0, 0] for at, size in enumerate(sizes)]
            self._note = {"blocks": rows}
        # For each block and split: its documents, tokens and weight.
        self.sizes = np.array(self._note["blocks"], np.int64)[:, 4:].reshape(-1, 2, 3)

    def load(self, block: int) -> tuple[Block, NDArray[np.bool_], int]:
        """The block, which of its documents are for validation, and the first one's index in the dataset."""
        export = self._export
        export.folder.tick()
        part, start, stop, extra = self._note["blocks"][block][:4]
        documents = export.columns.read(export.dataset.parts[part], start, stop)
        held = np.zeros(stop - start, np.bool_)
        if export.spec.split:
            bits = np.frombuffer(b64decode(export.read_note("weigh", part)["held"]), np.uint8)
            held = np.unpackbits(bits)[start:stop].view(np.bool_)
        return Block(documents, documents.lengths + extra), held, export.dataset.parts.first_document(part) + start

    def load_side(self, side: int, block: int) -> Block:
        whole, held, _ = self.load(block)
        return whole._replace(chosen=np.flatnonzero(held == side)) if self._export.spec.split else whole
