"""A random sample of a source's documents that holds a given number of tokens, or slightly fewer.

Each document has a random key. Documents are taken in the order of their keys while they fit. One that does not fit is
skipped, so that shorter ones can fill what is left. With room for 10 tokens:

    key      11   25   31   47   52
    length    6    7    3    2    4
    taken   yes   no  yes   no   no

So a sample is told by a few keys, its cutoff: here [25, 47, 52]. It holds every document whose key is below the last
of those and is none of them. Any task can test its own documents against that.

The keys of a large source do not fit in memory. They are sorted into buckets, each a range of keys, and only the bucket
in which the room runs out is read back.
"""

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from tokenmill.dataset.sequences import locate

if TYPE_CHECKING:
    from tokenmill_worker.store.buckets import Buckets

Keys = NDArray[np.uint64]

# The search for documents that still fit ends after this many that did not.
MOST_SKIPPED = 16
# No key is below this cutoff.
NOTHING = [0]


def store_keys(buckets: "Buckets", file: int, keys: Keys, lengths: NDArray[np.int64]) -> None:
    """Write the keys and lengths of one part."""
    import pyarrow

    # Scales a key's upper half from the range of 32 bits to that of the buckets.
    bucket_of_each = ((keys >> 32).astype(np.int64) * buckets.buckets) >> 32
    buckets.write(file, pyarrow.table({"key": keys, "length": lengths}), bucket_of_each, lengths)


def find_cutoff(buckets: "Buckets", bucket_tokens: NDArray[np.int64], room: int) -> list[int]:
    """`room` is in tokens, and is less than the source has."""
    import pyarrow

    if not room:
        return NOTHING
    bucket, room = locate(bucket_tokens.cumsum(), room)
    rows = pyarrow.concat_tables(buckets.read(bucket)).sort_by("key")
    keys, lengths = rows["key"].to_numpy(), rows["length"].to_numpy()
    cutoff: list[int] = []
    while lengths.sum() > room and len(cutoff) < MOST_SKIPPED:
        too_long, room = locate(lengths.cumsum(), room)
        cutoff.append(int(keys[too_long]))
        keys, lengths = keys[too_long + 1 :], lengths[too_long + 1 :]
    if len(keys) and lengths.sum() <= room:
        # All that is left of the bucket fits.
        cutoff.append(int(keys[-1]) + 1)
    return cutoff


def is_in_sample(keys: Keys, cutoff: list[int]) -> NDArray[np.bool_]:
    skipped = np.array(cutoff, np.uint64)
    return np.asarray((keys < skipped[-1]) & ~np.isin(keys, skipped))
