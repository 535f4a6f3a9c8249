"""The `tokenmill` command. A long job's command is made from its spec. Any other is a module of its own."""

import argparse
import io
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import Protocol, TextIO

import tokenmill
from tokenmill.jobs.registry import LONG_JOBS

# Only the chosen command's module is imported, so help and a wrong flag answer at once.
COMMANDS = {
    "show": "summarize a dataset, or print one of its documents",
    "query": "answer an SQL SELECT over the documents of datasets",
    "verify": "check the files of a dataset or an export against their checksums",
    "encode": "print the token ids of a text",
    "decode": "print the text of token ids",
    "metadata": "print the metadata of GGUF files",
    "status": "show a job, or a fleet's workers, queues and jobs",
    "cancel": "stop a job on a fleet",
    "retry": "run a failed or cancelled job again",
    "completion": "print a script that completes commands in your shell",
}
WORKER_COMMANDS = {
    "vocab": "write a vocabulary-only GGUF, with added tokens if you wish",
    "compare": "check that two tokenizers give the same ids",
    "worker": "run workers that take jobs from Redis",
    "declare": "make model names known before any worker runs",
    "serve": "serve the HTTP API and the dashboard",
}


class Command(Protocol):
    def add_arguments(self, parser: argparse.ArgumentParser) -> None: ...

    def run(self, args: argparse.Namespace) -> int: ...


def main(argv: Sequence[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else argv
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        return _run(argv)
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        return 141
    except Exception as error:
        return _report(error)
    finally:
        _settle(sys.stdout)
        _settle(sys.stderr)


def _run(argv: Sequence[str]) -> int:
    # Each command that a parser lists costs a quarter of a millisecond.
    parser = build_parser(argv[:1], lists_others=not argv or argv[0] not in summaries())
    if not argv:
        parser.print_help(sys.stderr)
        return 2
    args = parser.parse_args(argv)
    code: int = args.run(args)
    sys.stdout.flush()
    return code


def _report(error: Exception) -> int:
    """Say what went wrong, and give the exit code. A fault of ours keeps its traceback."""
    from tokenmill.cli.terminal import note
    from tokenmill.errors import TokenmillError, UsageError

    if isinstance(error, TokenmillError):
        note(f"tokenmill: {error.message}")
    elif isinstance(error, OSError):
        note(f"tokenmill: {error.filename}: {error.strerror}." if error.filename else f"tokenmill: {error}.")
    else:
        raise error
    return 2 if isinstance(error, UsageError) else 1


def _settle(stream: TextIO) -> None:
    """Drop what cannot be written, or Python would try again as it exits, and complain."""
    try:
        stream.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def build_parser(loaded: Sequence[str], *, lists_others: bool = True) -> argparse.ArgumentParser:
    """A parser that knows the arguments of the commands in `loaded`."""
    parser = argparse.ArgumentParser(prog="tokenmill", description=tokenmill.__doc__)
    parser.add_argument("--version", action="version", version=f"tokenmill {tokenmill.__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", dest="command", required=True)
    for name, summary in summaries().items():
        if name not in loaded and not lists_others:
            continue
        subparser = commands.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
        if name in loaded:
            command = _load(name)
            command.add_arguments(subparser)
            subparser.set_defaults(run=command.run)
    return parser


def summaries() -> dict[str, str]:
    """Every command's name, and what it does."""
    of_jobs = {job.command: job.summary.rstrip(".") for job in LONG_JOBS.values() if job.command}
    return {name: text[0].lower() + text[1:] for name, text in of_jobs.items()} | COMMANDS | WORKER_COMMANDS


def _load(name: str) -> Command:
    if name in COMMANDS:
        return import_module(f"tokenmill.cli.{name}")
    if name in WORKER_COMMANDS:
        from tokenmill.plugin import worker_plugin

        return worker_plugin(f"`tokenmill {name}`").command(name)
    from tokenmill.cli.long_jobs import LongCommand

    return LongCommand(next(job for job in LONG_JOBS.values() if job.command == name))
