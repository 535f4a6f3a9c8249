"""`tokenmill cancel`."""

import argparse

from tokenmill.cli import options
from tokenmill.cli.terminal import escape


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("job", metavar="JOB", help="the job's id")
    options.add_redis(parser)


def run(args: argparse.Namespace) -> int:
    options.require_redis(args, "`tokenmill cancel`")
    with options.connect(args) as client:
        job = client.job(args.job)
        job.cancel()
        state = job.status().state
    if state == "cancelled":
        print(escape(f"Job {job.id} is cancelled. `tokenmill retry {job.id}` resumes it."))
    else:
        print(escape(f"Job {job.id} had already ended: it is {state}."))
    return 0
