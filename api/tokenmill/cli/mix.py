"""`tokenmill mix`."""

import argparse

from tokenmill.cli import options, steps


def add_arguments(parser: argparse.ArgumentParser) -> None:
    steps.add_sources(parser)
    parser.add_argument("--weights", metavar="A,B,...", type=_weights, help="each dataset's share of the tokens")
    parser.add_argument("--tokens", metavar="COUNT", type=options.count, help="such as 10B (default: all that fits)")
    parser.add_argument("--max-epochs", metavar="N", type=float, help="how often data may be used (default: 1)")
    parser.add_argument("--seed", metavar="N", type=options.natural, help="chooses the documents (default: 0)")
    steps.add_output(parser)


def run(args: argparse.Namespace) -> int:
    from tokenmill.jobs import MixSpec

    return steps.run_step(args, MixSpec)


def _weights(text: str) -> tuple[float, ...]:
    try:
        return tuple(map(float, text.split(",")))
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a list of numbers such as 0.6,0.3,0.1") from None
