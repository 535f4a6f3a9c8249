"""Input formats. A new one is a module here that defines `FORMAT`, and a row in `FORMATS`."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from importlib import import_module

from tokenmill import storage
from tokenmill_worker.readers import lines
from tokenmill_worker.readers.compression import COMPRESSIONS
from tokenmill_worker.readers.input_file import InputFile
from tokenmill_worker.readers.records import Records

# From a suffix to its module, which is imported on first use. Any other file that a user names is text.
FORMATS = {
    "jsonl": "jsonl",
    "ndjson": "jsonl",
    "jsonlines": "jsonl",
    "json": "json",
    "parquet": "parquet",
    "pq": "parquet",
    "arrow": "arrow",
    "arrows": "arrow",
    "feather": "arrow",
    "ipc": "arrow",
    "csv": "csv",
    "tsv": "csv",
    "wet": "wet",
    "warc": "wet",
    "txt": "text",
    "text": "text",
    "md": "text",
    "markdown": "text",
    "rst": "text",
}


@dataclass(frozen=True, slots=True)
class Format:
    read: Callable[[InputFile], Iterator[Records]]
    # The bytes at which to cut a whole file into slices of about a given size.
    cuts: Callable[[InputFile, int], Sequence[int]] | None = None
    # How many lines begin in a slice that such a cut has ended.
    count_lines: Callable[[InputFile], int] = lines.count_lines
    # Whether a slice is read from its start to its end, so that one request can fetch it.
    in_order: bool = True
    # Whether the format compresses its data itself.
    compressed: bool = False


def suffix_of(location: str, input_format: str | None = None) -> str:
    """The suffix that tells the format, in lower case: "jsonl" for `a.JSONL.gz`. `input_format` takes its place."""
    if input_format:
        return input_format
    _, *suffixes = storage.name(location).lower().split(".")
    if suffixes and suffixes[-1] in COMPRESSIONS:
        suffixes.pop()
    return suffixes[-1] if suffixes else ""


def is_text(location: str, input_format: str | None = None) -> bool:
    return FORMATS.get(suffix_of(location, input_format), "text") == "text"


def format_of(location: str, input_format: str | None) -> Format:
    return _load(FORMATS.get(suffix_of(location, input_format), "text"))


@cache
def _load(module: str) -> Format:
    found: Format = import_module(f"{__name__}.{module}").FORMAT
    return found
