"""`tokenmill embed`."""

import argparse

from tokenmill.cli import tokenize, weights


def add_arguments(parser: argparse.ArgumentParser) -> None:
    group = weights.add_arguments(parser)
    group.add_argument("--prefix", metavar="TEXT", help='what the model expects before each text, such as "passage: "')
    group.add_argument("--pooling", choices=["mean", "cls", "last"], help="default: the model's own")
    group.add_argument(
        "--overlong",
        choices=["mean", "split", "drop", "truncate"],
        help="a document longer than the context gets the mean of its chunks (default), or a row for each; "
        "drop and truncate go with --max-length",
    )
    tokenize.add_file_options(parser, overlong=False)


def run(args: argparse.Namespace) -> int:
    from tokenmill.jobs import EmbedDatasetSpec

    return weights.run(args, EmbedDatasetSpec)
