"""`tokenmill metadata`. Without --redis or --out it reads in this process, and starts no worker."""

import argparse
import sys
from collections.abc import Collection, Iterator
from typing import TYPE_CHECKING, Any

from tokenmill.cli import options
from tokenmill.cli.terminal import escape, note, print_json
from tokenmill.errors import InputError, LimitError, ModelError, StorageError, TokenmillError, UsageError

if TYPE_CHECKING:
    from tokenmill.gguf import Metadata
    from tokenmill.gguf.folders import Found

_BAD_MODEL = (ModelError, StorageError, InputError, LimitError)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "models",
        metavar="MODEL",
        nargs="+",
        help="a GGUF path or URL, ollama://NAME, or a folder or pattern of models; with --redis, also a served name",
    )
    options.add_json(parser)
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--key", help="print only this key's value, whole")
    form.add_argument("--summary", action="store_true", help="print a row for each model")
    form.add_argument("--out", metavar="DIR", help="write a JSON file for each model that is new or has changed")
    options.add_redis(parser)


def run(args: argparse.Namespace) -> int:
    if "" in (*args.models, args.out):
        raise UsageError("An argument is empty. Give a path, a URL or a name.")
    served: set[str] = set()
    if args.redis:
        from tokenmill.gguf.folders import is_served_name

        with options.connect(args) as client:
            names = client.models()
        served = {model for model in args.models if is_served_name(model, names)}
    return _Printer(args, served).run() if args.out is None else _mirror(args, served)


class _Printer:
    """Prints each model in the form asked for, and goes on past a bad one."""

    def __init__(self, args: argparse.Namespace, served: Collection[str]) -> None:
        self._args = args
        self._served = served
        self._summaries: list[dict[str, Any]] = []
        self._status = 0

    def run(self) -> int:
        from tokenmill.cli.metadata_text import print_summaries

        for model in self._models():
            try:
                self._print(model, self._read(model.location))
            except _BAD_MODEL as error:
                self._report(error)
        if self._summaries:
            print_summaries(self._summaries)
        return self._status

    def _models(self) -> "Iterator[Found]":
        from tokenmill.gguf.folders import Found, find_models

        for source in self._args.models:
            try:
                yield from [Found(source, source)] if source in self._served else find_models(source)
            except _BAD_MODEL as error:
                self._report(error)

    def _read(self, model: str) -> "Metadata":
        from tokenmill.gguf import read_metadata

        if not self._args.redis:
            return read_metadata(model)
        from tokenmill.cli.progress import ask
        from tokenmill.jobs import MetadataSpec

        spec = MetadataSpec(model=model) if model in self._served else MetadataSpec(location=model)
        metadata: Metadata = ask(self._args, spec)
        return metadata

    def _print(self, model: "Found", metadata: "Metadata") -> None:
        from tokenmill.cli.metadata_text import print_metadata, print_value
        from tokenmill.gguf.summary import summarize

        args = self._args
        several = model.listed or len(args.models) > 1
        if args.summary:
            (print_json if args.json else self._summaries.append)({"model": model.label} | summarize(metadata))
        elif args.key is not None and args.key not in metadata:
            raise _missing_key(model.label, args.key, metadata)
        elif args.key is not None and args.json:
            _print_line(metadata.value_to_json(args.key))
        elif args.key is not None:
            print_value(metadata, args.key, prefix=f"{escape(model.label)}\t" if several else "")
        elif args.json:
            _print_line(metadata.to_json(source={"location": model.label} if model.listed else None))
        else:
            if several:
                print(f"\n==> {escape(model.label)} <==")
            print_metadata(metadata)

    def _report(self, error: TokenmillError) -> None:
        note(f"tokenmill: {error.message}")
        self._status = 1


def _print_line(data: bytes) -> None:
    sys.stdout.buffer.writelines((data, b"\n"))


def _missing_key(label: str, key: str, keys: Collection[str]) -> ModelError:
    from difflib import get_close_matches

    close = [known for known in keys if known.endswith(key)] or get_close_matches(key, keys)
    hint = f"Did you mean {' or '.join(close[:3])}?" if close else "Leave out --key to list them."
    return ModelError(f"{label} has no key {key!r}. {hint}")


def _mirror(args: argparse.Namespace, served: Collection[str]) -> int:
    from tokenmill.cli.progress import ask, run_job
    from tokenmill.jobs import MetadataFolderSpec, MetadataSpec
    from tokenmill.storage import join

    result: dict[str, Any] = {"written": 0, "unchanged": 0, "failed": []}
    if sources := tuple(source for source in args.models if source not in served):
        result |= run_job(args, MetadataFolderSpec(sources=sources, out=args.out)) or {}
    for name in served:
        ask(args, MetadataSpec(model=name, out=join(args.out, f"{name}.json")))
        result["written"] += 1

    for failure in result["failed"]:
        note(f"tokenmill: {failure['error']}")
    if args.json:
        print_json(result)
    else:
        print(f"{result['written']:,} written, {result['unchanged']:,} unchanged, {len(result['failed']):,} failed")
    return 1 if result["failed"] else 0
