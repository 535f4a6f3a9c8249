"""`tokenmill decontaminate`."""

import argparse

from tokenmill.cli import options, steps


def add_arguments(parser: argparse.ArgumentParser) -> None:
    steps.add_sources(parser)
    parser.add_argument(
        "--against", metavar="DIR", action="append", required=True, help="a test set, as a dataset; may be repeated"
    )
    parser.add_argument("--ngram", metavar="N", type=options.positive, help="tokens in an n-gram (default: 8)")
    parser.add_argument(
        "--overlap",
        metavar="FRACTION",
        type=options.fraction,
        help="remove a document that holds more than this share of one item's n-grams (default: 0.5)",
    )
    steps.add_output(parser)


def run(args: argparse.Namespace) -> int:
    from tokenmill.jobs import DecontaminateSpec

    return steps.run_step(args, DecontaminateSpec)
