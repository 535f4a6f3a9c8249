"""`tokenmill compare`. It exits 1 on a difference, so that it can guard a model's conversion."""

import argparse
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from tokenmill.cli import options
from tokenmill.cli.terminal import escape, note, print_json, print_table
from tokenmill.errors import InputError, ModelError, UsageError

if TYPE_CHECKING:
    from tokenmill_worker.compare import Difference, Report, Side

_SHOWN_LETTERS, _SHOWN_TOKENS = 80, 16


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a GGUF, or a Hugging Face OWNER/NAME, folder or tokenizer.json")
    parser.add_argument(
        "other", metavar="OTHER", help="another of either kind; or MODEL again, to ask only transformers"
    )
    parser.add_argument("inputs", metavar="INPUT", nargs="*", help="files of documents (default: built-in probes)")
    parser.add_argument("--text-field", default="text", metavar="FIELD", help="the field that holds the text")
    parser.add_argument("--chat", action="store_true", help="compare chats, each side with its own template")
    parser.add_argument("--messages-field", metavar="FIELD", help="the field that holds the messages")
    options.add_file_flags(parser, "encoding", "input_format", "quoting")
    options.add_overrides(parser)
    options.add_json(parser)


def run(args: argparse.Namespace) -> int:
    from msgspec import to_builtins

    from tokenmill_worker.compare import Side, compare, corpus_documents, probe_chats, probe_texts
    from tokenmill_worker.readers import ReadOptions

    if args.messages_field and not args.chat:
        raise UsageError("--messages-field needs --chat.")
    fields = ("text_field", "messages_field", "chat", "encoding", "input_format", "quoting")
    reading = ReadOptions(**{name: value for name in fields if (value := getattr(args, name)) is not None})
    first = Side(args.model, args.overrides, args.messages_field)
    second = first if args.other == args.model and not args.overrides else Side(args.other)
    pairs = [(first, second), *_with_transformers(dict.fromkeys((first, second)))]
    if args.inputs:
        documents = corpus_documents(args.inputs, reading, _note_skipped, first)
    else:
        documents = probe_chats() if args.chat else probe_texts((first, second))
    report, *others = compare(pairs, documents)
    if report.documents == report.skipped_documents:
        raise InputError("The inputs have no document to compare on. Leave them out to use the built-in probes.")
    if args.json:
        print_json(to_builtins(report) | {"transformers": to_builtins(others)})
    else:
        _print_report(report)
        for other in others:
            print(escape(f"\n{other.models[0]} beside transformers' AutoTokenizer:"))
            _print_report(other)
    # To name the file itself is to say that the file is what counts.
    counted = [report, *(other for other in others if not other.models[0].lower().endswith(".json"))]
    return int(any(each.differences for each in counted))


def _with_transformers(sides: Iterable["Side"]) -> Iterator[tuple["Side", "Side"]]:
    from tokenmill_worker.compare.sides import TransformersSide, transformers_folder

    for side in sides:
        if folder := transformers_folder(side):
            try:
                yield side, TransformersSide(side, folder)
            except ModelError as error:
                note(f"{error} It is left out.")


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
