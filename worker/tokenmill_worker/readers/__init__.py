"""From what a user names to batches of documents: find the files, cut them into shards, read a shard."""

from tokenmill_worker.readers.input_file import Slice, shown
from tokenmill_worker.readers.listing import find_inputs
from tokenmill_worker.readers.reading import first_line, read_shard
from tokenmill_worker.readers.records import ReadOptions, Records, Reject
from tokenmill_worker.readers.shards import SHARD_SIZE, Shard, cut_shards

__all__ = [
    "SHARD_SIZE",
    "ReadOptions",
    "Records",
    "Reject",
    "Shard",
    "Slice",
    "cut_shards",
    "find_inputs",
    "first_line",
    "read_shard",
    "shown",
]
