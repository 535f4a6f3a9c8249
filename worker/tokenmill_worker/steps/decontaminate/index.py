"""All that is needed to search for one block of items, and its form in a work file."""

from typing import Any, NamedTuple, get_type_hints

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokenmill_worker.arrays import Flags, Indices, distinct, edges_of, pack, unpack
from tokenmill_worker.steps.decontaminate.items import SPELLINGS, Wanted
from tokenmill_worker.steps.decontaminate.lookup import Lookup
from tokenmill_worker.steps.decontaminate.phrases import Items, group_into_phrases
from tokenmill_worker.steps.decontaminate.tree import Tree, build_tree


class Links(NamedTuple):
    """What goes with each place in the two lookups."""

    phrase_of_ngram: NDArray[np.int32]
    # The items that start with anchor `i` have `lengths[length_edges[i]:length_edges[i + 1]]`.
    lengths: Indices
    length_edges: Indices


class Index(NamedTuple):
    ngrams: Lookup
    anchors: Lookup
    links: Links
    # Each spelling of a test item is one of these.
    items: Items
    tree: Tree

    @classmethod
    def build(cls, wanted: Wanted, count: int, overlap: float) -> "Index":
        ngrams, phrase_of, items = group_into_phrases(wanted.hashes, wanted.spellings, count * SPELLINGS, overlap)
        anchors, numbers = np.unique(wanted.anchors, return_inverse=True)
        numbers, lengths = unpack(distinct(pack(numbers, wanted.lengths)))
        links = Links(phrase_of, lengths, edges_of(np.bincount(numbers)))
        return cls(Lookup.build(ngrams), Lookup.build(anchors), links, items, build_tree(items))

    def is_too_short(self) -> Flags:
        """For each test item, whether there is nothing to look for."""
        return np.asarray(~self.items.sizes.reshape(-1, SPELLINGS).any(axis=1))

    def to_row(self) -> pa.Table:
        """One row, with each array as a list."""
        arrays = {
            f"{name}.{field}": array
            for name, member in self._asdict().items()
            for field, array in member._asdict().items()
        }
        return pa.table({name: pa.ListArray.from_arrays([0, len(array)], array) for name, array in arrays.items()})

    @classmethod
    def from_row(cls, row: pa.Table) -> "Index":
        def member(name: str, kind: Any) -> Any:
            return kind(*(row[f"{name}.{field}"].chunk(0).values.to_numpy() for field in kind._fields))

        return cls(*(member(name, kind) for name, kind in get_type_hints(cls).items()))
