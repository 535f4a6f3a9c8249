"""What the commands share that turn datasets into a dataset."""

import argparse
import sys
from typing import Any

from tokenmill.cli import options
from tokenmill.cli.dataset_text import summary_rows
from tokenmill.cli.progress import run_job
from tokenmill.cli.terminal import print_json, print_table


def add_sources(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("sources", metavar="DIR", nargs="+", help="finished datasets, which are read as one")


def add_output(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", metavar="DIR", required=True, help="a folder or s3:// URL; a second run resumes")
    parser.add_argument("--overwrite", action="store_true", help="replace what tokenmill wrote in --out")
    options.add_json(parser)
    options.add_workers(parser)
    options.add_redis(parser)
    parser.add_argument("--detach", action="store_true", help="with --redis, print the job's id and return")


def submit(args: argparse.Namespace, kind: Any) -> dict[str, Any] | None:
    """Run a job of this kind of spec, whose fields have the names of the flags. One not given takes its default."""
    given = {name: getattr(args, name, None) for name in kind.__struct_fields__ if name != "run"}
    return run_job(args, kind(**{name: value for name, value in given.items() if value is not None}))


def run_step(args: argparse.Namespace, kind: Any) -> int:
    if manifest := submit(args, kind):
        report(args, manifest)
    return 0


def report(args: argparse.Namespace, manifest: dict[str, Any], *more: tuple[str, str]) -> None:
    from tokenmill.storage import redact

    folder = redact(args.out)
    rows = [*summary_rows(manifest, folder), *more, ("dataset", folder)]
    print_table(rows, file=sys.stderr if args.json else sys.stdout)
    if args.json:
        print_json(manifest)
