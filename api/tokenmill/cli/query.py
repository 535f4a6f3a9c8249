"""`tokenmill query`."""

import argparse
import sys
from collections.abc import Iterator
from itertools import chain
from typing import TYPE_CHECKING, Any

import msgspec

from tokenmill.cli import options
from tokenmill.cli.terminal import print_table, spell
from tokenmill.errors import UsageError
from tokenmill.jobs.derived import SOURCES
from tokenmill.wording import option

if TYPE_CHECKING:
    import pyarrow

# The rows that become Python's objects at once, and that are aligned with each other.
PAGE_ROWS = 2048
CELL_LENGTH = 200


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("sources", metavar="DIR", nargs="+", help=SOURCES)
    parser.add_argument("--sql", metavar="SQL", required=True, help="one SELECT over the table `documents`")
    options.add_json(parser)


def run(args: argparse.Namespace) -> int:
    from tokenmill.dataset import open_dataset

    answer = open_dataset(args.sources).query(args.sql)
    if args.json:
        _print_objects(answer)
        return 0
    pages = _pages(answer)
    for page in chain([[answer.column_names, *next(pages, [])]], pages):
        print_table(list(map(_cell, row)) for row in page)
    return 0


def _print_objects(answer: "pyarrow.Table") -> None:
    names, encoder = answer.column_names, msgspec.json.Encoder(decimal_format="number")
    if len(set(names)) < len(names):
        raise UsageError(f"Two columns of the answer have one name. For {option('json')}, rename one with AS.")
    out = sys.stdout.buffer
    out.write(b"[")
    for number, page in enumerate(_pages(answer)):
        objects = (encoder.encode(dict(zip(names, row, strict=True))) for row in page)
        out.write(b"," * bool(number) + b",".join(objects))
    out.write(b"]\n")


def _pages(answer: "pyarrow.Table") -> Iterator[list[tuple[Any, ...]]]:
    for start in range(0, len(answer), PAGE_ROWS):
        yield list(zip(*map(printable_values, answer.slice(start, PAGE_ROWS).columns), strict=True))


def printable_values(column: "pyarrow.ChunkedArray") -> list[Any]:
    import pyarrow

    # Python has no nanoseconds, and no year past 9999.
    is_time = pyarrow.types.is_timestamp(column.type) or pyarrow.types.is_date(column.type)
    try:
        return list((column.cast(pyarrow.string()) if is_time else column).to_pylist())
    except (ValueError, OverflowError):
        raise UsageError(f"A column of {column.type} cannot be printed. Cast it with ::VARCHAR.") from None


def _cell(value: object) -> str:
    text = "NULL" if value is None else str(value)
    start = text[:CELL_LENGTH] + " ..." * (len(text) > CELL_LENGTH)
    return spell(start) if isinstance(value, str) else start
