"""The `tokenmill` command. A command is a module with `add_arguments(parser)` and `run(args) -> int`."""

import argparse
import io
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import TextIO

import tokenmill
from tokenmill.cli.terminal import note
from tokenmill.errors import TokenmillError, UsageError
from tokenmill.wording import spell

# Only the chosen command's module is imported, so help and a wrong flag answer at once.
COMMANDS = {
    "tokenize": "tokenize files into a dataset of token arrays",
    "dedup": "remove exact and near copies of documents",
    "decontaminate": "remove documents that hold the items of test sets",
    "filter": "keep the documents for which an SQL condition is true",
    "mix": "join datasets, or draw from them by weight",
    "score": "add each document's loss under a model",
    "embed": "add each document's embedding",
    "export": "convert a dataset to the format that a trainer reads",
    "show": "summarize a dataset, or print one of its documents",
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


def main(argv: Sequence[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else argv
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        parser = build_parser(argv[:1])
        if not argv:
            parser.print_help(sys.stderr)
            return 2
        args = parser.parse_args(argv)
        code: int = args.run(args)
        sys.stdout.flush()
        return code
    except TokenmillError as error:
        from tokenmill.jobs.flags import as_flag

        note(f"tokenmill: {spell(error.message, as_flag)}")
        return 2 if isinstance(error, UsageError) else 1
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        return 141
    except OSError as error:
        note(f"tokenmill: {error.filename}: {error.strerror}." if error.filename else f"tokenmill: {error}.")
        return 1
    finally:
        _settle(sys.stdout)
        _settle(sys.stderr)


def _settle(stream: TextIO) -> None:
    """Drop what cannot be written, or Python would try again as it exits, and complain."""
    try:
        stream.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def build_parser(loaded: Sequence[str]) -> argparse.ArgumentParser:
    """A parser that lists every command, and knows the arguments of those in `loaded`."""
    parser = argparse.ArgumentParser(prog="tokenmill", description=tokenmill.__doc__)
    parser.add_argument("--version", action="version", version=f"tokenmill {tokenmill.__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", dest="command", required=True)
    for name, summary in (COMMANDS | WORKER_COMMANDS).items():
        command = commands.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
        if name not in loaded:
            continue
        if name in COMMANDS:
            module = import_module(f"tokenmill.cli.{name}")
        else:
            from tokenmill.plugin import worker_plugin

            module = worker_plugin(f"`tokenmill {name}`").command(name)
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    return parser
