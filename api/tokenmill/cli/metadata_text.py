"""Metadata as tables for a terminal."""

from collections.abc import Sequence
from typing import Any

from tokenmill.cli.terminal import escape, format_size, print_table, spell
from tokenmill.gguf import Metadata
from tokenmill.gguf.summary import missing_tensors, summarize

_WIDTH = 60


def print_metadata(metadata: Metadata) -> None:
    print_table((_cut(key, 2 * _WIDTH), _type(metadata, key), _preview(metadata, key)) for key in metadata)
    if metadata.tokenizer:
        print("\nllama.cpp:", escape(", ".join(f"{key} {value}" for key, value in metadata.tokenizer.items())))
    if metadata.tensors:
        _print_tensors(metadata)
    if missing := missing_tensors(metadata):
        print(f"\n{missing:,} more tensors lie in parts of this split model that were not found.")


def print_value(metadata: Metadata, key: str, *, prefix: str) -> None:
    """A whole value: a string with its line breaks, or an array with an element on each line."""
    value = metadata[key]
    for element in value if isinstance(value, list) else [value]:
        # A string on its own, such as a chat template, keeps its backslashes so that it can be saved and used.
        is_alone = element is value and not prefix and isinstance(value, str | bytes)
        print(escape(value, keep_lines=True) if is_alone else prefix + _spell(element))


def print_summaries(rows: Sequence[dict[str, Any]]) -> None:
    columns = ("model", "architecture", "parameters", "quantization", "context", "vocabulary")
    print_table([(*columns, "size"), *([*(_cell(row[name]) for name in columns), _size(row)] for row in rows)])


def _print_tensors(metadata: Metadata) -> None:
    print()
    rows = [
        (_cut(t.name, 2 * _WIDTH), t.type, " x ".join(map(str, t.shape)), t.offset, t.part or "")
        for t in metadata.tensors
    ]
    print_table([("tensor", "type", "shape", "offset", "part" if metadata.tensors[0].part else ""), *rows])
    print()
    summary = summarize(metadata)
    totals = summary["tensor_types"] | {"total": summary | {"tensors": len(metadata.tensors)}}
    sums = [(name, _cell(row["tensors"]), _cell(row["parameters"]), _size(row)) for name, row in totals.items()]
    print_table([("type", "tensors", "parameters", "size"), *sums])


def _type(metadata: Metadata, key: str) -> str:
    name = _cut(metadata.types[key], _WIDTH)
    return f"{name} ({metadata.length(key):,})" if name.startswith("array") else name


def _preview(metadata: Metadata, key: str) -> str:
    value = metadata.head(key, _WIDTH) if metadata.types[key].startswith("array") else metadata[key]
    return _cut(_spell(value[: 4 * _WIDTH + 1] if isinstance(value, str | bytes) else value), _WIDTH)


def _spell(value: Any) -> str:
    if isinstance(value, str | bytes):
        return spell(value)
    return str(value).lower() if isinstance(value, bool) else repr(value)


def _cut(text: str, width: int) -> str:
    shown = escape(text[: 4 * width + 1])
    return shown if len(shown) <= width else shown[: width - 3] + "..."


def _cell(value: str | int | None) -> str:
    return "-" if value is None else f"{value:,}" if isinstance(value, int) else value


def _size(row: dict[str, Any]) -> str:
    return "-" if row["size"] is None else format_size(row["size"])
