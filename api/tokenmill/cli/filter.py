"""`tokenmill filter`."""

import argparse

from tokenmill.cli import steps


def add_arguments(parser: argparse.ArgumentParser) -> None:
    steps.add_sources(parser)
    parser.add_argument("--where", metavar="SQL", required=True, help="a condition on length, text and the columns")
    steps.add_output(parser)


def run(args: argparse.Namespace) -> int:
    from tokenmill.jobs import FilterSpec

    return steps.run_step(args, FilterSpec)
