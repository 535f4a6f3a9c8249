"""Builds a batch one record at a time: the general path, for what no format's fast path takes."""

import json
import re
from collections.abc import Container, Iterable, Iterator
from typing import Any

import numpy as np

from tokenmill.wording import option
from tokenmill_worker import _core
from tokenmill_worker.documents import TextBatch
from tokenmill_worker.readers.input_file import NOT_UTF8, InputFile
from tokenmill_worker.readers.records import BATCH_SIZE, JsonText, Records, Reject

MISSING: Any = object()
# Each is a column with a value for every document, so records that use data as names would take square memory.
MAX_FIELDS = 500
TOO_DEEP = "the record is nested too deeply to read."
_SURROGATE = re.compile("[\ud800-\udfff]")
_TEXT_NAMES = ("content", "body", "document", "raw_content", "markdown", "code", "sentence", "article")
# The fields that show a row to be a chat, in each of its shapes.
CHAT_FIELDS = (
    {"messages"},
    {"conversations"},
    {"conversation"},
    {"instruction", "output"},
    {"prompt", "completion"},
    {"chosen", "rejected"},
)
_KINDS = {
    type(None): "null",
    bool: "true or false",
    int: "a number",
    float: "a number",
    list: "a list",
    str: "a string",
}


def field(row: Any, path: str) -> Any:
    """The value at a dotted path, in which a number picks from a list; else the one whose name has those dots."""
    value = row
    for name in path.split("."):
        if isinstance(value, dict):
            value = value.get(name, MISSING)
        elif isinstance(value, list) and name.isdecimal() and int(name) < len(value):
            value = value[int(name)]
        else:
            value = MISSING
    return row.get(path, MISSING) if value is MISSING else value


def quoted(names: Iterable[str]) -> str:
    """A short list of names from the data, for a message."""
    names = list(names)
    shown = [json.dumps(_SURROGATE.sub("\ufffd", name[:60]), ensure_ascii=False) for name in names[:12]]
    return ", ".join(shown + ["..."] * (len(names) > 12)) or "none"


def no_text(noun: str, wanted: str, found: list[str], texts: list[str]) -> str:
    """Why there is no text, and what to try. `texts` are the found names that may hold it."""
    named = {name.rpartition(".")[2].strip().casefold(): name for name in reversed(texts)}
    likely = [named[name] for name in (wanted.casefold(), *_TEXT_NAMES) if name in named]
    guess = likely[0] if likely else texts[0] if len(texts) == 1 else ""
    if any(fields <= set(found) for fields in CHAT_FIELDS):
        advice = f"Use {option('chat', True)}."
    elif re.fullmatch(r"[\w.-]{1,60}", guess):
        advice = f"Use {option('text_field', guess)}."
    else:
        advice = f"Name the one that holds the text with {option('text_field')}."
    return f"no {noun} {quoted([wanted])} (found {quoted(found)}). {advice}"


def _kind(value: Any) -> str:
    return _KINDS.get(type(value), "an object" if isinstance(value, dict) else type(value).__name__)


def _without(row: dict[str, Any], path: str) -> dict[str, Any]:
    """A row less the value at a dotted path, and less any object that held nothing else. A list stays whole."""
    name, _, rest = path.partition(".")
    if rest and isinstance(row.get(name), dict) and field(row[name], rest) is not MISSING:
        inner = _without(row[name], rest)
        return {key: inner if key == name else value for key, value in row.items() if inner or key != name}
    return {key: value for key, value in row.items() if key != path}


def _flat(value: Any) -> Any:
    """A kept list or object is JSON text, since its shape may differ in every record."""
    if isinstance(value, list | dict):
        return JsonText(json.dumps(value, ensure_ascii=False, default=str))
    return value


def _string_paths(row: dict[str, Any], depth: int = 3) -> Iterator[str]:
    for name, value in row.items():
        if isinstance(value, str):
            yield name
        elif isinstance(value, dict) and depth:
            yield from (f"{name}.{path}" for path in _string_paths(value, depth - 1))


class Builder:
    def __init__(self, source: InputFile, *, typed: Container[str] = ()) -> None:
        """`typed` names the kept columns that the caller gives to `finish`."""
        self.size = 0
        self._source = source
        self._options = source.options
        self._lines: list[int] = []
        self._texts: list[bytes] = []
        self._rows: list[dict[str, Any]] = []
        self._kept: dict[str, list[Any]] = {name: [] for name in source.options.keep if name not in typed}
        # For each row, the kept fields that were not asked for by name.
        self._found: list[dict[str, Any]] = []
        self._rejects: list[Reject] = []
        self._replaced = 0

    @property
    def is_full(self) -> bool:
        return self.size >= BATCH_SIZE or len(self._lines) + len(self._rejects) >= 16384

    def reject(self, line: int, reason: str) -> None:
        self._rejects.append(Reject(self._source.index, line, reason))

    def add_text(self, line: int, text: bytes) -> None:
        """Add a text that is known to be UTF-8."""
        self._lines.append(line)
        self._texts.append(text)
        self.size += len(text)

    def add(self, line: int, row: Any, *, surrogates: bool = False) -> bool:
        """Add a row, or reject it and return False. With `surrogates`, its strings may hold lone ones."""
        if not isinstance(row, dict):
            advice = " If the whole file is one array, name it .json." if isinstance(row, list) else ""
            self.reject(line, f"the record is {_kind(row)}, not an object with fields.{advice}")
            return False
        try:
            document = row if self._options.chat else field(row, self._options.text_field)
            fields = _without(row, self._options.text_field) if self._options.keeps_the_rest else row
            kept = [field(row if name == self._options.text_field else fields, name) for name in self._kept]
            found = fields if self._source.finds_fields else {}
            if surrogates:
                document, kept, found = self._mend(document), self._mend(kept), self._mend(found)
            kept, found = list(map(_flat, kept)), {name: _flat(value) for name, value in found.items()}
        except RecursionError:
            self.reject(line, TOO_DEEP)
            return False
        if self._options.chat:
            self._lines.append(line)
            self._rows.append(document)
        elif reason := self._add_value(line, document, row):
            self.reject(line, reason)
            return False
        for values, value in zip(self._kept.values(), kept, strict=True):
            values.append(value)
        if self._source.finds_fields:
            self._add_found(found)
        return True

    def _add_found(self, fields: dict[str, Any]) -> None:
        self._found.append(fields)
        self._source.fields_found.update(fields)
        if len(self._source.fields_found) > MAX_FIELDS:
            raise self._source.error(
                f"its records have over {MAX_FIELDS} different fields. Name those to keep with {option('keep')}."
            )

    def _add_value(self, line: int, text: Any, row: dict[str, Any]) -> str | None:
        wanted = self._options.text_field
        if text is MISSING:
            return no_text("field", wanted, list(row), list(_string_paths(row)))
        if not isinstance(text, str | bytes):
            return f"the field {quoted([wanted])} is {_kind(text)}, not a string."
        data = text.encode() if isinstance(text, str) else text
        if len(data) > self._options.max_record_size:
            return self._options.too_large
        if isinstance(text, bytes) and not _core.is_utf8(text):
            return NOT_UTF8
        self.add_text(line, data)
        return None

    def _mend(self, value: Any) -> Any:
        if isinstance(value, str):
            value, count = _SURROGATE.subn("\ufffd", value)
            self._replaced += count
        elif isinstance(value, list):
            return [self._mend(item) for item in value]
        elif isinstance(value, dict):
            return {self._mend(name): self._mend(item) for name, item in value.items()}
        return value

    def finish(
        self,
        lines_read: int,
        *,
        size: int | None = None,
        position: int | None = None,
        typed: dict[str, Any] | None = None,
    ) -> Records:
        names = dict.fromkeys(name for row in self._found for name in row)
        found = {name: [row.get(name) for row in self._found] for name in names}
        return self._source.records(
            np.array(self._lines, np.uint64),
            texts=None if self._options.chat else TextBatch.of(self._texts),
            rows=self._rows if self._options.chat else None,
            kept=found | (typed or {}) | {name: self._kept_values(name) for name in self._kept},
            rejects=self._rejects,
            replaced=self._replaced,
            lines_read=lines_read,
            size=self.size if size is None else size,
            position=position,
        )

    def _kept_values(self, name: str) -> list[Any]:
        values = self._kept[name]
        if values and all(value is MISSING for value in values):
            self._source.lacking.setdefault(name, True)
        elif values:
            self._source.lacking[name] = False
        return [None if value is MISSING else value for value in values]
