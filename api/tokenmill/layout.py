"""The stored form of a dataset: its file names, plan, part markers and manifest.

All that this module reads or writes is a promise to users, described in docs/formats.md.
"""

import re
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple, TypeVar

import msgspec
from msgspec import Struct
from msgspec.structs import asdict
from xxhash import xxh3_64_hexdigest

from tokenmill import storage
from tokenmill.errors import DatasetError, NotFoundError
from tokenmill.wording import option

FORMAT = 1

PLAN = "plan.json"
MANIFEST = "manifest.json"
REJECTED = "rejected.jsonl"
# Its presence voids every part that the native core wrote.
AUDIT_FAILURE = "audit-failure.json"
EXPORT = "export.json"
PARTS_FOLDER = "shards"
PAGES_FOLDER = "pages"

# What follows a part's name.
MARKER = ".json"
TOKENS = ".tokens.npy"
OFFSETS = ".offsets.npy"
MASK = ".mask.npy"
SOURCES = ".sources.npy"
TEXTS = ".texts.npy"
TEXT_ENDS = ".text-ends.npy"
SPLIT_KEYS = ".split-keys.npy"
KEPT = ".kept.parquet"
REJECTS = ".rejects.jsonl"
FILES = ".files.json"
REMOVED = ".removed.parquet"

EXAMPLES = ".examples"

REMOVED_COLUMNS = {
    "file": "string",
    "line": "uint64",
    "tokens": "uint64",
    "reason": "string",
    "match_file": "string",
    "match_line": "uint64",
    "similarity": "float64",
    "text": "string",
    "match_text": "string",
}
# The engines that define a model's ids. What they wrote outlasts a failed audit.
REFERENCE_ENGINES = ("llama.cpp", "tokenizers", "tiktoken")
USE_REFERENCE = (
    f"Run the job again with {option('engine', 'llama.cpp')}, "
    f"or for a Hugging Face model {option('engine', 'tokenizers')}."
)
# The keys of a manifest that say what its ids are. A step passes them on.
DESCRIPTION = ("dtype", "model", "fingerprint", "vocabulary", "prefix", "suffix", "mask", "engine")

# The header has a fixed size, so that ids can be streamed before their number is known.
NPY_HEADER_SIZE = 128

_Value = TypeVar("_Value")
Json = dict[str, Any]
# A list of rows, or `{"pages": [{"name", "rows", "xxh3"}, ...]}` when it is long.
Paged = list[Json] | Json

# The files that hold a part's documents, but for their sources and columns.
DOCUMENT_FILES = (TOKENS, OFFSETS, MASK, TEXTS, TEXT_ENDS, SPLIT_KEYS)
_SUFFIXES = "|".join(map(re.escape, (MARKER, *DOCUMENT_FILES, SOURCES, KEPT, REJECTS, FILES, REMOVED)))
_PART_FILE = re.compile(r"(?P<name>(?P<plan>[0-9a-f]{16})-[a-z]?\d{6,}-[a-z]?\d{3,})" + f"(?P<suffix>{_SUFFIXES})")
_OTHER_FILE = re.compile(
    r"(?P<plan>[0-9a-f]{16})(-(shards|parts|removed)-\d{6,}\.json|\.pieces|\.failed|\.[0-9a-f]{16}\.examples)"
)


class Plan(Struct, frozen=True, kw_only=True):
    """`plan.json`. The id is a hash of `options`, `fingerprint`, `output_version`, `date` and the shards."""

    id: str
    options: Json
    fingerprint: str
    # The Hugging Face repository that the tokenizer came from, with its commit.
    hub: str | None = None
    output_version: int
    # Only for a chat template that prints the date.
    date: str | None
    # The latest job that worked on this plan.
    run: str
    # The plans that had the folder before, whose late workers may have left files in it.
    replaced: list[str] = []
    size: int
    shards: Paged


class _Counts(Struct, frozen=True, kw_only=True):
    """What a marker counts, and the manifest sums."""

    documents: int
    tokens: int
    # Tokens that are masked in.
    learned: int
    text_bytes: int
    rejected: int
    replaced: int
    dropped: int
    truncated: int
    lost_reasoning: int
    audited: int
    audit_skipped: int
    # Documents that the native core handed to the model's own library.
    by_library: int = 0
    # Records that became several documents.
    split: int = 0
    # What the columns take in memory.
    column_bytes: int = 0
    # Two of the causes that `dropped` sums. The rest of it passed the maximum length.
    thumbs_down: int = 0
    cut_to_nothing: int = 0
    # Chats by the shape of their rows, and those of them that went through no template.
    shape_messages: int = 0
    shape_conversations: int = 0
    shape_alpaca: int = 0
    shape_completion: int = 0
    shape_preference: int = 0
    plain: int = 0


COUNTS = _Counts.__struct_fields__


class Marker(_Counts, frozen=True, kw_only=True):
    """A part's `.json` file. It is written last, and says that the part is done."""

    plan: str
    shard: int
    number: int
    # Whether the shard ends with this part.
    last: bool
    engine: str
    fallback_reason: str | None
    # The slice and line of the first document.
    first_source: tuple[int, int]
    # Lines in the shard's last slice, once the shard has ended.
    lines: int
    lengths: Json
    # `{"size", "xxh3"}` for each suffix that was written.
    files: dict[str, Json]
    # The columns' Arrow schema, in base64.
    schema: str | None = None
    # For each column with an integer that no float holds, the bits of its largest.
    integer_bits: dict[str, int] = {}
    # For each reason, the `documents` and `tokens` that a step left out of this part.
    removed: dict[str, Json] = {}

    @property
    def name(self) -> str:
        return part_name(self.plan, self.shard, self.number)


class AuditFailure(Struct, frozen=True):
    plan: str
    message: str


class _Manifest(_Counts, frozen=True, kw_only=True):
    """What reading a dataset relies on. Users get the manifest as a plain dict."""

    plan: str
    dtype: Literal["uint16", "uint32"]
    engine: str
    prefix: list[int]
    suffix: list[int]
    mask: bool
    kept: list[str]
    lengths: Json
    vocabulary: Json
    files: dict[str, Json]
    parts: Paged


class _Export(Struct, frozen=True):
    id: str
    dataset: str
    export_format: str
    finished: bool


class PartFile(NamedTuple):
    """What a file's name says about it."""

    name: str
    plan: str
    suffix: str


def part_name(plan: str, shard: int, number: int) -> str:
    return f"{plan}-{_sortable(shard, 6)}-{_sortable(number, 3)}"


def part_location(folder: str, name: str, suffix: str) -> str:
    return storage.join(folder, PARTS_FOLDER, name + suffix)


def page_name(plan: str, subject: str, number: int) -> str:
    return f"{plan}-{subject}-{number:06}.json"


def pieces_path(plan: str) -> str:
    """The file with each token's bytes, which makes a dataset readable without its model."""
    return f"{PARTS_FOLDER}/{plan}.pieces"


def examples_path(plan: str, step: str) -> str:
    """The file with examples of what a step left out. `step` is the id of that step's plan."""
    return f"{PARTS_FOLDER}/{plan}.{step}{EXAMPLES}"


def failed_path(plan: str) -> str:
    """An empty file which says that the plan's last run stopped at bad input."""
    return f"{PARTS_FOLDER}/{plan}.failed"


def parse_part_file(filename: str) -> PartFile | None:
    if not (found := _PART_FILE.fullmatch(filename)):
        return None
    return PartFile(found["name"], found["plan"], found["suffix"])


def plan_of_file(filename: str) -> str | None:
    """The plan that a file in `shards` or `pages` belongs to, or None if tokenmill did not name it."""
    found = _PART_FILE.fullmatch(filename) or _OTHER_FILE.fullmatch(filename)
    return found["plan"] if found else None


def column_names(manifest: Json) -> dict[str, str]:
    """Each stored column, by the name that users ask for. `length` and `text` mean the document's own."""
    return {f"kept_{name}" if name.lower() in ("length", "text") else name: name for name in manifest["kept"]}


def npy_header(descr: str, shape: tuple[int, ...]) -> bytes:
    description = f"{{'descr': '{descr}', 'fortran_order': False, 'shape': {shape}, }}"
    start = b"\x93NUMPY\x01\x00" + (NPY_HEADER_SIZE - 10).to_bytes(2, "little")
    return (start + description.encode()).ljust(NPY_HEADER_SIZE - 1) + b"\n"


def dump(value: Marker | AuditFailure | Json) -> bytes:
    """A file's bytes, with the format's number first."""
    data = msgspec.json.encode({"format": FORMAT, **(value if isinstance(value, dict) else asdict(value))})
    return (data if isinstance(value, Marker) else msgspec.json.format(data)) + b"\n"


def read_plan(folder: str) -> Plan | None:
    return _load_if_there(folder, PLAN, Plan)[0]


def read_marker(folder: str, name: str) -> Marker:
    return _load(part_location(folder, name, MARKER), Marker)[0]


def read_manifest(folder: str) -> Json | None:
    return _load_if_there(folder, MANIFEST, _Manifest)[1]


def read_export(folder: str) -> Json | None:
    return _load_if_there(folder, EXPORT, _Export)[1]


def read_audit_failure(folder: str, plan: str) -> str | None:
    """What the audit said when it voided this plan's native parts, if it did."""
    failure = _load_if_there(folder, AUDIT_FAILURE, AuditFailure)[0]
    return failure.message if failure and failure.plan == plan else None


def not_ours(location: str) -> DatasetError:
    return DatasetError(
        f"{storage.redact(location)} is damaged, or was not written by tokenmill. Move it away, or use another folder."
    )


def count_rows(paged: Paged) -> int:
    return len(paged) if isinstance(paged, list) else sum(page["rows"] for page in paged["pages"])


def read_rows(folder: str, paged: Paged, start: int = 0) -> Iterator[Json]:
    """The rows from `start` on, with one page in memory at a time."""
    if isinstance(paged, list):
        yield from paged[start:]
        return
    for page in paged["pages"]:
        if start < page["rows"]:
            yield from _read_page(folder, page)[start:]
        start = max(0, start - page["rows"])


def _read_page(folder: str, page: Json) -> list[Json]:
    location = storage.join(folder, PAGES_FOLDER, page["name"])
    data = storage.read(location)
    if xxh3_64_hexdigest(data) != page["xxh3"]:
        raise DatasetError(
            f"{storage.redact(location)} is damaged. Copy it again, or tokenize with {option('overwrite', True)}."
        )
    rows: list[Json] = msgspec.json.decode(data)
    return rows


def _sortable(number: int, width: int) -> str:
    """Pad with zeros. A number that is too wide gets a letter in front, so that 999 < a1000 < b10000."""
    digits = f"{number:0{width}}"
    extra = len(digits) - width
    return chr(ord("a") + extra - 1) + digits if extra else digits


def _load(location: str, kind: type[_Value]) -> tuple[_Value, Json]:
    """A file as `kind`, and as it is. A later release may add keys within this format, so others are ignored."""
    try:
        members = msgspec.json.decode(storage.read(location), type=dict)
        number = msgspec.convert(members.get("format"), int)
        if number == FORMAT:
            return msgspec.convert(members, kind), members
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        number = 0
    if number > FORMAT:
        raise DatasetError(
            f"{storage.redact(location)} has format {number}, and this tokenmill reads format {FORMAT}. "
            "Upgrade tokenmill."
        )
    raise not_ours(location)


def _load_if_there(folder: str, name: str, kind: type[_Value]) -> tuple[_Value, Json] | tuple[None, None]:
    try:
        return _load(storage.join(folder, name), kind)
    except NotFoundError:
        return None, None
