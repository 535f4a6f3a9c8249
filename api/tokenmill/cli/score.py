"""`tokenmill score`."""

import argparse

from tokenmill.cli import tokenize, weights


def add_arguments(parser: argparse.ArgumentParser) -> None:
    weights.add_arguments(parser)
    tokenize.add_file_options(parser)


def run(args: argparse.Namespace) -> int:
    from tokenmill.jobs import ScoreDatasetSpec

    return weights.run(args, ScoreDatasetSpec)
