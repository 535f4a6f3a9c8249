"""`tokenmill compare`. It exits 1 on a difference, so that it can guard a model's conversion."""

import argparse
from typing import TYPE_CHECKING

from tokenmill.cli import options
from tokenmill.cli.terminal import escape, note, print_json, print_table
from tokenmill.errors import InputError, UsageError

if TYPE_CHECKING:
    from tokenmill_worker.compare import Difference, Report

_SHOWN_LETTERS, _SHOWN_TOKENS = 80, 16


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a GGUF path or URL")
    parser.add_argument("other", metavar="OTHER", help="another GGUF, or a Hugging Face tokenizer.json or its folder")
    parser.add_argument("inputs", metavar="INPUT", nargs="*", help="files of documents (default: built-in probes)")
    parser.add_argument("--text-field", default="text", metavar="FIELD", help="the field that holds the text")
    parser.add_argument("--encoding", default="utf-8", help="the inputs' encoding (default: utf-8)")
    options.add_overrides(parser)
    options.add_json(parser)


def run(args: argparse.Namespace) -> int:
    from tokenmill_worker.compare import compare, corpus_texts, open_side, probe_texts
    from tokenmill_worker.compare.sides import GGUFSide
    from tokenmill_worker.readers import ReadOptions

    reading = ReadOptions(text_field=args.text_field, encoding=args.encoding)
    sides = open_side(args.model, args.overrides), open_side(args.other)
    if not any(isinstance(side, GGUFSide) for side in sides):
        raise UsageError(f"Neither {sides[0].name} nor {sides[1].name} is a GGUF. Give one as MODEL.")
    texts = corpus_texts(args.inputs, reading, _note_skipped) if args.inputs else probe_texts(sides)
    report = compare(*sides, texts)
    if report.documents == report.skipped_documents:
        raise InputError("The inputs have no document to compare on. Leave them out to use the built-in probes.")
    if args.json:
        print_json(report)
    else:
        _print_report(report)
    return 1 if report.differences else 0


def _note_skipped(location: str, reason: str) -> None:
    note(f"Skipped {location}: {reason}.")


def _print_report(report: "Report") -> None:
    for difference in report.differences:
        _print_difference(difference, report.models)
    explained = sum(difference.count for difference in report.differences if difference.kind == "ids")
    if explained < report.different_documents:
        print(f"The causes are those of the first {explained:,} documents that differ.")
    if report.skipped_documents:
        print(f"Neither side can tokenize {report.skipped_documents:,} of the documents.")
    if report.differences:
        print(f"The tokenizers differ. {report.different_documents:,} of {report.documents:,} documents get other ids.")
    else:
        print(f"No difference in vocabulary, BOS and EOS, or the ids of {report.documents:,} documents.")


def _print_difference(difference: "Difference", models: tuple[str, str]) -> None:
    count = "" if difference.kind == "special" else f" ({difference.count:,})"
    print(escape(f"{difference.kind}{count}: {difference.cause}"))
    for example in difference.examples:
        if example.text is not None:
            cut = "..." if len(example.text) > _SHOWN_LETTERS else ""
            print(escape(f"  {example.text[:_SHOWN_LETTERS]!r}{cut} from {example.source}"))
        elif difference.kind == "vocabulary":
            print(f"  id {max(example.ids)[0]}")
        sides = zip(models, example.ids, example.tokens, strict=True)
        print_table((f"    {name}", ids[:_SHOWN_TOKENS], tokens[:_SHOWN_TOKENS]) for name, ids, tokens in sides)
    print()
