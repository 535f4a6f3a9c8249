"""`tokenmill export`."""

import argparse
import sys
from typing import Any, TextIO

from tokenmill.cli import options, steps
from tokenmill.cli.dataset_text import counted
from tokenmill.cli.terminal import escape, format_size, print_json, print_table

FORMATS = ("npy", "megatron", "parquet", "datatrove", "llmc", "raw")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", metavar="DIR", nargs="+", help="finished datasets, which are read as one")
    parser.add_argument("--format", choices=FORMATS, required=True, help="the layout that your trainer reads")
    parser.add_argument("--shuffle", metavar="SEED", type=_seed, help="shuffle documents across all shards")
    parser.add_argument("--pack", metavar="LENGTH", type=options.positive, help="pack documents into rows this long")
    parser.add_argument("--split", metavar="FRACTION", type=_share, help="the rough share for validation")
    parser.add_argument("--part-size", metavar="SIZE", type=options.size, help="the most bytes of ids in one file")
    parser.add_argument("--eos-token", metavar="TEXT", help="the token between documents (default: the model's EOS)")
    parser.add_argument("--labels", action="store_true", help="give text a labels column in parquet, as Axolotl needs")
    steps.add_output(parser)


def run(args: argparse.Namespace) -> int:
    from tokenmill.jobs import ExportSpec

    record = steps.submit(args, ExportSpec)
    if record is not None:
        print_export(record, sys.stderr if args.json else sys.stdout)
        if args.json:
            print_json(record)
    return 0


def print_export(record: dict[str, Any], file: TextIO) -> None:
    rows = [("export", f"{record['export_format']}, with ids as {record['dtype']}")]
    for split in dict.fromkeys(part["split"] for part in record["parts"]):
        parts = [part for part in record["parts"] if part["split"] == split]
        documents, tokens = (sum(part[name] for part in parts) for name in ("documents", "tokens"))
        size = format_size(sum(size for part in parts for size in part["files"].values()))
        rows.append(
            (split, f"{counted(documents, 'document')}, {tokens:,} tokens, {counted(len(parts), 'part')}, {size}")
        )
    if delimiter := record["delimiter"]:
        origin = "added" if delimiter["added"] else "already"
        rows.append(
            ("delimiter", f"{delimiter['text']} ({delimiter['id']}), {origin} {delimiter['place']} each document")
        )
    if record["shuffle"] is not None:
        rows.append(("shuffled", f"with seed {record['shuffle']}"))
    if length := record["pack"]:
        full = record["tokens"] / (record["rows"] * length)
        rows.append(("packed", f"{counted(record['rows'], 'row')} of up to {length:,} tokens, {full:.1%} full"))
    if record["columns_left_out"]:
        rows.append(("left out", f"{', '.join(record['columns_left_out'])}: only parquet carries kept columns"))
    print_table(rows, file=file)
    print("", *map(escape, record["settings"]), sep="\n", file=file)


def _seed(text: str) -> int:
    if (seed := options.natural(text)) >= 2**63:
        raise argparse.ArgumentTypeError(f"{text!r} is not below 2**63")
    return seed


def _share(text: str) -> float:
    if not 0 < float(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not above 0 and below 1")
    return float(text)
