"""`tokenmill dedup`."""

import argparse

from tokenmill.cli import options, steps


def add_arguments(parser: argparse.ArgumentParser) -> None:
    steps.add_sources(parser)
    likeness = parser.add_mutually_exclusive_group()
    likeness.add_argument(
        "--threshold", metavar="FRACTION", type=options.fraction, help="the least similarity of copies (default: 0.8)"
    )
    likeness.add_argument("--exact", action="store_true", help="remove only documents with the very same ids")
    parser.add_argument(
        "--against", metavar="DIR", action="append", help="also remove what this dataset holds; may be repeated"
    )
    steps.add_output(parser)


def run(args: argparse.Namespace) -> int:
    from tokenmill.jobs import DedupSpec

    return steps.run_step(args, DedupSpec)
