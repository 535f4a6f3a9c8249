"""The stored form of a dataset: its file names, plan, part markers and manifest.

All that this module reads or writes is a promise to users, described in docs/formats.md.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, fields
from typing import Any, TypeVar

import orjson
from xxhash import xxh3_64_hexdigest

from tokenmill import storage
from tokenmill.errors import DatasetError, NotFoundError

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
KEPT = ".kept.parquet"
REJECTS = ".rejects.jsonl"

# The header has a fixed size, so that ids can be streamed before their number is known.
NPY_HEADER_SIZE = 128

# What a marker counts, and the manifest sums.
COUNTS = (
    "documents",
    "tokens",
    "learned",
    "text_bytes",
    "rejected",
    "replaced",
    "dropped",
    "truncated",
    "lost_reasoning",
    "audited",
    "audit_skipped",
)

Json = dict[str, Any]
# A list of rows, or `{"pages": [{"name", "rows", "xxh3"}, ...]}` when it is long.
Paged = list[Json] | Json

_SUFFIXES = "|".join(map(re.escape, (MARKER, TOKENS, OFFSETS, MASK, SOURCES, KEPT, REJECTS)))
_PART_FILE = re.compile(r"(?P<name>(?P<plan>[0-9a-f]{16})-[a-z]?\d{6,}-[a-z]?\d{3,})" + f"(?P<suffix>{_SUFFIXES})")
_OTHER_FILE = re.compile(r"(?P<plan>[0-9a-f]{16})(-(shards|parts)-\d{6,}\.json|\.pieces)")


@dataclass(frozen=True, slots=True, kw_only=True)
class Plan:
    """`plan.json`. The id is a hash of `options`, `fingerprint`, `output_version`, `date` and the shards."""

    id: str
    options: Json
    fingerprint: str
    output_version: int
    # Only for a chat template that prints the date.
    date: str | None
    # The job that wrote this file.
    run: str
    size: int
    shards: Paged


@dataclass(frozen=True, slots=True, kw_only=True)
class Marker:
    """A part's `.json` file. It is written last, and says that the part is done."""

    plan: str
    shard: int
    number: int
    # Whether the shard ends with this part.
    last: bool
    documents: int
    tokens: int
    text_bytes: int
    # Tokens that are masked in.
    learned: int
    rejected: int
    replaced: int
    dropped: int
    truncated: int
    lost_reasoning: int
    engine: str
    fallback_reason: str | None
    audited: int
    audit_skipped: int
    # The slice and line of the first document.
    first_source: list[int]
    # Lines in the shard's last slice, once the shard has ended.
    lines: int
    lengths: Json
    # `{"size", "xxh3"}` for each suffix that was written.
    files: dict[str, Json]

    @property
    def name(self) -> str:
        return part_name(self.plan, self.shard, self.number)


@dataclass(frozen=True, slots=True)
class PartFile:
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


def parse_part_file(filename: str) -> PartFile | None:
    if not (found := _PART_FILE.fullmatch(filename)):
        return None
    return PartFile(found["name"], found["plan"], found["suffix"])


def plan_of_file(filename: str) -> str | None:
    """The plan that a file in `shards` or `pages` belongs to, or None if tokenmill did not name it."""
    found = _PART_FILE.fullmatch(filename) or _OTHER_FILE.fullmatch(filename)
    return found["plan"] if found else None


def npy_header(descr: str, shape: tuple[int, ...]) -> bytes:
    description = f"{{'descr': '{descr}', 'fortran_order': False, 'shape': {shape}, }}"
    start = b"\x93NUMPY\x01\x00" + (NPY_HEADER_SIZE - 10).to_bytes(2, "little")
    return (start + description.encode()).ljust(NPY_HEADER_SIZE - 1) + b"\n"


def dump(value: Plan | Marker | Json) -> bytes:
    """A file's bytes, with the format's number first."""
    members = value if isinstance(value, dict) else {each.name: getattr(value, each.name) for each in fields(value)}
    indent = 0 if isinstance(value, Marker) else orjson.OPT_INDENT_2
    return orjson.dumps({"format": FORMAT, **members}, option=indent | orjson.OPT_APPEND_NEWLINE)


def read_plan(folder: str) -> Plan | None:
    location = storage.join(folder, PLAN)
    try:
        return _build(Plan, location)
    except NotFoundError:
        return None


def read_marker(folder: str, name: str) -> Marker:
    return _build(Marker, part_location(folder, name, MARKER))


def read_manifest(folder: str) -> Json | None:
    try:
        return _load(storage.join(folder, MANIFEST), {"plan", "documents", "tokens", "dtype", "engine", "parts"})
    except NotFoundError:
        return None


def read_export(folder: str) -> Json | None:
    try:
        return _load(storage.join(folder, EXPORT), {"id", "dataset", "export_format", "finished"})
    except NotFoundError:
        return None


def read_audit_failure(folder: str, plan: str) -> str | None:
    """What the audit said when it voided this plan's native parts, if it did."""
    try:
        failure = _load(storage.join(folder, AUDIT_FAILURE), {"plan", "message"})
    except NotFoundError:
        return None
    return str(failure["message"]) if failure["plan"] == plan else None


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
        raise DatasetError(f"{storage.redact(location)} is damaged. Copy it again, or tokenize with --overwrite.")
    rows: list[Json] = orjson.loads(data)
    return rows


def _sortable(number: int, width: int) -> str:
    """Pad with zeros. A number that is too wide gets a letter in front, so that 999 < a1000 < b10000."""
    digits = f"{number:0{width}}"
    extra = len(digits) - width
    return chr(ord("a") + extra - 1) + digits if extra else digits


_Value = TypeVar("_Value", Plan, Marker)


def _build(kind: type[_Value], location: str) -> _Value:
    names = {each.name for each in fields(kind)}
    members = _load(location, names)
    # Other keys are ignored, so that a later release can add some within this format.
    return kind(**{name: members[name] for name in names})


def _load(location: str, required: set[str]) -> Json:
    try:
        members = orjson.loads(storage.read(location))
    except orjson.JSONDecodeError:
        members = None
    number = members.get("format") if isinstance(members, dict) else None
    if isinstance(number, int) and number > FORMAT:
        raise DatasetError(
            f"{storage.redact(location)} has format {number}, and this tokenmill reads format {FORMAT}. "
            "Upgrade tokenmill."
        )
    if number != FORMAT or not required <= members.keys():
        raise DatasetError(
            f"{storage.redact(location)} is damaged, or was not written by tokenmill. "
            "Move it away, or use another folder."
        )
    return dict(members)
