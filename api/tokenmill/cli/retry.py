"""`tokenmill retry`."""

import argparse

from tokenmill.cli import options
from tokenmill.cli.terminal import escape


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("job", metavar="JOB", help="the id of a failed or cancelled job")
    options.add_redis(parser)


def run(args: argparse.Namespace) -> int:
    options.require_redis(args, "`tokenmill retry`")
    with options.connect(args) as client:
        client.job(args.job).retry()
    print(escape(f"Job {args.job} is queued again. Follow it with `tokenmill status {args.job} --wait`."))
    return 0
