"""`tokenmill metadata`. Without --redis or --out it reads in this process, and starts no worker."""

import argparse
import sys
from collections.abc import Callable, Collection, Iterator
from typing import TYPE_CHECKING, Any

from tokenmill.cli import options
from tokenmill.cli.terminal import escape, note, print_json
from tokenmill.errors import LimitError, ModelError, StorageError, TokenmillError, UsageError

if TYPE_CHECKING:
    from tokenmill.gguf import Metadata
    from tokenmill.gguf.folders import Found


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
    if args.out is not None:
        return _mirror(args)
    if args.redis:
        with options.connect(args) as client:
            return _Printer(args, lambda model: client.metadata(model).result(), client.models()).run()
    from tokenmill.gguf import read_metadata

    return _Printer(args, read_metadata, ()).run()


class _Printer:
    """Prints each model in the form asked for, and goes on past a bad one."""

    def __init__(self, args: argparse.Namespace, read: "Callable[[str], Metadata]", served: Collection[str]) -> None:
        self._args = args
        self._read = read
        self._served = served
        self._summaries: list[dict[str, Any]] = []
        self._status = 0

    def run(self) -> int:
        from tokenmill.cli.metadata_text import print_summaries

        for model in self._models():
            try:
                self._print(model, self._read(model.location))
            except (ModelError, StorageError, LimitError) as error:
                self._report(error)
        if self._summaries:
            print_summaries(self._summaries)
        return self._status

    def _models(self) -> "Iterator[Found]":
        from tokenmill.gguf.folders import Found, find_models

        for source in self._args.models:
            try:
                yield from [Found(source, source)] if source in self._served else find_models(source)
            except (ModelError, StorageError) as error:
                self._report(error)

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
            sys.stdout.buffer.write(metadata.value_to_json(args.key) + b"\n")
        elif args.key is not None:
            print_value(metadata, args.key, prefix=f"{escape(model.label)}\t" if several else "")
        elif args.json:
            sys.stdout.buffer.write(metadata.to_json(source={"location": model.label} if model.listed else None))
            sys.stdout.buffer.write(b"\n")
        else:
            if several:
                print(f"\n==> {escape(model.label)} <==")
            print_metadata(metadata)

    def _report(self, error: TokenmillError) -> None:
        note(f"tokenmill: {error}")
        self._status = 1


def _missing_key(label: str, key: str, keys: Collection[str]) -> ModelError:
    from difflib import get_close_matches

    close = [known for known in keys if known.endswith(key)] or get_close_matches(key, keys)
    hint = f"Did you mean {' or '.join(close[:3])}?" if close else "Leave out --key to list them."
    return ModelError(f"{label} has no key {key!r}. {hint}")


def _mirror(args: argparse.Namespace) -> int:
    from tokenmill import storage
    from tokenmill.cli.progress import follow
    from tokenmill.jobs import MetadataFolderSpec

    if not args.out:
        raise UsageError("--out is empty. Give a folder.")
    with options.connect(args) as client:
        served = set(client.models()).intersection(args.models) if args.redis else set()
        result: dict[str, Any] = {"written": 0, "unchanged": 0, "failed": []}
        if sources := tuple(source for source in args.models if source not in served):
            result = follow(client.submit(MetadataFolderSpec(sources=sources, out=args.out)))
        for name in served:
            client.metadata(name, out=storage.join(args.out, f"{name}.json")).result()
            result["written"] += 1

    for failure in result["failed"]:
        note(f"tokenmill: {failure['error']}")
    if args.json:
        print_json(result)
    else:
        print(f"{result['written']:,} written, {result['unchanged']:,} unchanged, {len(result['failed']):,} failed")
    return 1 if result["failed"] else 0
