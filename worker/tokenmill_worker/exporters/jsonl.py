"""A JSON object for each document, with its text and its columns, and no ids."""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from tokenmill_worker.documents import Documents
from tokenmill_worker.exporters.base import Exporter, Piece, PiecedPart, Written

if TYPE_CHECKING:
    import pyarrow


def escape(texts: "pyarrow.Array") -> "pyarrow.Array":
    # Every export imports this module, and most have no need of Arrow.
    from tokenmill_worker.exporters import json_values

    return json_values.escape(texts)


def write(piece: Piece, batches: Iterable[Documents]) -> None:
    from tokenmill_worker.exporters.json_values import json_lines

    lines = piece.save("lines")
    for rows in batches:
        lines.write(json_lines(rows.texts, rows.columns))


def join(part: PiecedPart) -> None:
    file = part.create(".jsonl")
    for lines in part.saved("lines"):
        file.write(lines)


def settings(written: Written) -> Iterator[str]:
    files = {split: written.pattern(split, ".jsonl") for split in written.parts}
    yield f"datasets.load_dataset('json', data_files={files!r})"
    yield from written.template_note()


EXPORTER = Exporter(
    write=write,
    join=join,
    settings=settings,
    suffixes=(".jsonl",),
    # A token stands for about four bytes of text, so a part has about the size that was asked for.
    dtype=lambda manifest: "int32",
    has_ids=False,
    escape=escape,
    keeps_columns=True,
    part_size=1_000_000_000,
)
