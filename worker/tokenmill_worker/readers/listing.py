"""Turns files, folders and patterns into the list of data files."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from functools import lru_cache, partial
from typing import get_args

from xxhash import xxh3_128_digest

from tokenmill import jobs, layout, storage
from tokenmill.errors import InputError, NotFoundError
from tokenmill.storage import Entry
from tokenmill.storage.local import explained
from tokenmill.wording import option
from tokenmill_worker.readers.compression import COMPRESSIONS
from tokenmill_worker.readers.formats import FORMATS, is_text, suffix_of

# Files that come with a dataset and describe it.
_DESCRIPTION = re.compile(
    r"(read_?me([-_]\w{1,8}|\.[a-z]{2}(?=\.))?|licen[cs]e(-[\w-]+)?|copying|notice|changelog|citation|checksums|(md5|sha\d+)sums?)"
    r"(\.(txt|md|markdown|rst))?|(dataset_infos?|dataset_dict)\.json",
    re.IGNORECASE,
)
_DATASET_FILES = (layout.PLAN, layout.MANIFEST, layout.REJECTED, layout.AUDIT_FAILURE)
_DATASET_FOLDERS = (layout.PARTS_FOLDER, layout.PAGES_FOLDER)
# In those folders, our files begin with their plan's id.
_PLANNED = re.compile(r"[0-9a-f]{16}[-.]")
_SUFFIXES = re.compile(rf"\.({'|'.join(FORMATS)})(\.({'|'.join(COMPRESSIONS)}))?$", re.IGNORECASE)
_OUTPUT = "tokenmill's output"

Skipped = Callable[[str, str], None]


def find_inputs(patterns: Iterable[str], *, out: str | None, skipped: Skipped) -> Iterator[Entry]:
    """The data files in the order given, each folder or pattern sorted by path, and each file once.

    `skipped` is told the location of all that is left out, and why. `patterns` is a list if it comes from a
    command line, where a shell may have expanded `folder/*`, and an iterator if each file in it was chosen.
    """
    given = patterns if isinstance(patterns, Sequence) else ()
    finder = _Finder(out, skipped, given)
    # Identities end to end, by their first bits. A set would take five times the memory.
    seen: defaultdict[int, bytearray] = defaultdict(bytearray)
    urls: dict[str, str] = {}
    for pattern in patterns:
        shown = storage.redact(pattern)
        if storage.is_web(pattern) and urls.setdefault(shown, pattern) != pattern:
            raise InputError(f"Two inputs are {shown} but for a password or query, which a plan omits. Download them.")
        for entry in finder.expand(pattern):
            try:
                entry.location.encode()
            except UnicodeEncodeError:
                raise InputError(f"The name {entry.location!a} is not UTF-8. Rename the file.") from None
            key = finder.identity(entry.location)
            if key in (alike := seen[int.from_bytes(key[:2]) >> 2]):
                skipped(storage.redact(entry.location), "the same file as an earlier input")
                continue
            # A single remote folder repeats nothing, and may be too large to remember.
            if len(given) != 1 or not storage.is_remote(pattern):
                alike += key
            yield entry


def _check_one_form(location: str, stems: dict[str, str]) -> None:
    """`a.jsonl` beside `a.parquet` or `a.jsonl.gz` is likely the same data. `stems` has the earlier files."""
    location = storage.redact(location)
    stem = _SUFFIXES.sub(".", location)
    if (other := stems.setdefault(stem, location)) != location:
        pattern = storage.join(_parent(other), f"*.{other[len(stem) :]}")
        raise InputError(
            f"{other} and {location} may hold the same data. Choose with a pattern, such as '{pattern}'. "
            "To read both, give a quoted pattern for each."
        )


class _Finder:
    def __init__(self, out: str | None, skipped: Skipped, given: Sequence[str]) -> None:
        self._out = out
        self._skipped = skipped
        self._given = given
        self._record_folders = {_parent(name) for name in given if not is_text(name)}
        self._is_ours = lru_cache(64)(_is_ours)
        self._real_folder = lru_cache(64)(os.path.realpath)
        self._named_stems: dict[str, str] = {}
        self._last_skip = ""

    def identity(self, location: str) -> bytes:
        """The same for every path and link that leads to a file."""
        if not storage.is_remote(location):
            with explained("read", location):
                status = os.stat(location)
            # Some mounts make up inode numbers, so they count only where there are hard links.
            if status.st_nlink > 1:
                location = f"{status.st_dev}:{status.st_ino}:{status.st_size}:{status.st_mtime_ns}"
            elif os.path.islink(location):
                location = os.path.realpath(location)
            else:
                location = os.path.join(self._real_folder(_parent(location) or "/"), location.rpartition("/")[2])
        return xxh3_128_digest(os.fsencode(location))

    def expand(self, pattern: str) -> Iterator[Entry]:
        try:
            entry = storage.stat(pattern)
        except NotFoundError:
            if storage.is_web(pattern):
                raise
            stems: dict[str, str] = {}
            for entry in self._list(pattern):
                # The list is sorted, so a stem that is left behind does not come again.
                stems = {stem: other for stem, other in stems.items() if entry.location.startswith(stem)}
                _check_one_form(entry.location, stems)
                yield entry
            return
        # Beside files of records, a README was named by the shell and not by the user.
        if len(self._given) > 1 and _parent(pattern) in self._record_folders and (reason := self._not_data(pattern)):
            self._skipped(storage.redact(pattern), reason)
            return
        if self._given:
            _check_one_form(pattern, self._named_stems)
        yield entry

    def _list(self, pattern: str) -> Iterator[Entry]:
        self._last_skip = ""
        entry = None
        for entry in storage.walk(pattern, skip=partial(self._skip, "")):
            yield entry
        if entry is None and not self._last_skip and storage.is_pattern(pattern):
            for entry in storage.glob(pattern, skip=partial(self._skip, pattern)):
                yield entry
        if entry is not None or (pattern == self._out and len(self._given) > 1):
            return
        shown = storage.redact(pattern)
        if self._out and storage.same_place(pattern, self._out) and _is_ours(storage.join(self._out, layout.PLAN)):
            raise InputError(f"{shown} is an input, and a dataset never changes. Use another {option('out')}.")
        if self._last_skip:
            raise InputError(f"{shown} has no data file ({self._last_skip}). Name the files, or a pattern like '*.py'.")
        if storage.is_pattern(pattern):
            raise InputError(f"No file matches {shown}. Check the folder and the suffix.")
        raise InputError(f"{shown} does not exist, or is an empty folder. Check the path.")

    def _skip(self, pattern: str, location: str, is_folder: bool) -> bool:
        if reason := self._reason(location, is_folder, pattern):
            self._last_skip = f"{storage.name(location)}: {reason}"
            self._skipped(storage.redact(location), reason)
        return bool(reason)

    def _reason(self, location: str, is_folder: bool, pattern: str) -> str:
        """Why to leave something out of a listing. A pattern gets what it spells: a dot, a README or a suffix."""
        name, wanted = storage.name(location), pattern.rpartition("/")[2]
        if name.startswith(".") and not any(part[:1] == "." and fnmatchcase(name, part) for part in pattern.split("/")):
            return "hidden"
        if is_folder:
            return _OUTPUT if self._is_output_folder(location) else ""
        is_wanted = bool(wanted) and fnmatchcase(name, wanted)
        if is_wanted and not storage.is_pattern(wanted):
            return ""
        if reason := self._not_data(location):
            return reason
        is_known = suffix_of(name) in FORMATS or (is_wanted and re.search(r"\.[^*]+$", wanted))
        return "" if is_known else "not a known data format"

    def _not_data(self, location: str) -> str:
        name = storage.name(location)
        is_state = name == "state.json" and storage.exists(storage.join(_parent(location), "dataset_info.json"))
        if is_state or _DESCRIPTION.fullmatch(name):
            return "a description, not data"
        return _OUTPUT if self._is_output(location) else ""

    def _is_output(self, location: str) -> bool:
        name, folder = storage.name(location), _parent(location)
        if _PLANNED.match(name) and storage.name(folder) in _DATASET_FOLDERS:
            return self._is_dataset(_parent(folder))
        if name == layout.EXPORT and _is_ours(location):
            if not (layout.read_export(folder) or {}).get("finished"):
                raise InputError(f"{storage.redact(folder)} is an unfinished export. Run its command again first.")
            return True
        return name in _DATASET_FILES and self._is_dataset(folder)

    def _is_output_folder(self, location: str) -> bool:
        """A name alone never shows that, since users have folders named `raw` and `shards` too."""
        name = storage.name(location)
        if name in _DATASET_FOLDERS and self._is_dataset(_parent(location)):
            return all(self._is_output(entry.location) for entry in storage.walk(location))
        # On a remote store, a look into every folder would cost a request for each.
        is_likely = not storage.is_remote(location) or name in get_args(jobs.Format)
        return is_likely and _is_ours(storage.join(location, layout.EXPORT))

    def _is_dataset(self, folder: str) -> bool:
        # A plan's pages are written before it.
        return folder == self._out or self._is_ours(storage.join(folder, layout.PLAN))


def _parent(location: str) -> str:
    return location.rpartition("/")[0]


def _is_ours(location: str) -> bool:
    try:
        opening = storage.read_range(location, 0, 256)
    except NotFoundError:
        return False
    return re.match(rb'\{\s*"format":\s*\d+,', opening) is not None
