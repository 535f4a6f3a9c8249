"""`tokenmill show`."""

import argparse
import codecs
import sys
from collections.abc import Iterator
from itertools import groupby
from typing import TYPE_CHECKING

from tokenmill.cli import options
from tokenmill.cli.dataset_text import column_text, counted, histogram_rows, summary_rows
from tokenmill.cli.terminal import has_colour, print_json, print_table, spell
from tokenmill.errors import UsageError

if TYPE_CHECKING:
    from tokenmill.dataset import Dataset

# Two backgrounds take turns, so that each token's edges show. Tokens to learn are green.
_COLOURS = {False: ("30;48;5;252", "30;48;5;248"), True: ("30;48;5;157", "30;48;5;114")}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="DIR", help="a dataset's folder or URL")
    parser.add_argument("index", metavar="INDEX", nargs="?", type=int, help="a document, counted from 0")
    parser.add_argument("--removed", action="store_true", help="print examples of what the last step left out")
    options.add_json(parser)


def run(args: argparse.Namespace) -> int:
    from tokenmill.dataset import open_dataset
    from tokenmill.storage import redact

    dataset = open_dataset(args.folder)
    if args.removed:
        if args.index is not None:
            raise UsageError("--removed takes no INDEX: a removed document has none.")
        _show_removed(dataset, as_json=args.json)
    elif args.index is not None:
        if not -len(dataset) <= args.index < len(dataset):
            raise UsageError(f"There is no document {args.index}: the dataset has {len(dataset):,}, counted from 0.")
        _show_document(dataset, args.index % len(dataset), as_json=args.json)
    elif args.json:
        print_json(dataset.manifest)
    else:
        print_table([("model", dataset.manifest["model"]), *summary_rows(dataset.manifest, redact(args.folder))])
        if len(dataset):
            print()
            print_table([("tokens", "documents", ""), *histogram_rows(dataset.manifest)])
    return 0


def _show_removed(dataset: "Dataset", *, as_json: bool) -> None:
    from tokenmill.dataset.examples import EXAMPLES, SHOWN_CHARACTERS

    def start(text: str | None) -> str:
        return text[:SHOWN_CHARACTERS] + " ..." * (len(text) > SHOWN_CHARACTERS) if text else ""

    removed = dataset.removed()
    # Every reason gets at least one.
    examples = removed.examples(max(EXAMPLES, len(dataset.steps[-1].get("removed", ()))))
    if as_json:
        places = ({"source": each.source._asdict(), "match": each.match and each.match._asdict()} for each in examples)
        print_json([each._asdict() | place for each, place in zip(examples, places, strict=True)])
        return
    shown = f" Here {'is' if len(examples) == 1 else 'are'} {len(examples)}." if len(examples) < len(removed) else ""
    print(f"The last step, {dataset.steps[-1]['step']}, removed {counted(len(removed), 'document')}.{shown}")
    for each in examples:
        likeness = "" if each.similarity is None else f" ({each.similarity:.2f})"
        rows = [("removed", "{}, line {}".format(*each.source)), ("reason", each.reason + likeness)]
        rows.append(("text", start(each.text)))
        if each.match:
            rows += [("match", "{}, line {}".format(*each.match)), ("its text", start(each.match_text))]
        print()
        print_table(rows)


def _show_document(dataset: "Dataset", index: int, *, as_json: bool) -> None:
    pieces, stored, (file, line) = dataset.pieces(index), dataset.mask(index), dataset.source(index)
    mask = None if stored is None else stored.tolist()
    if as_json:
        print_json(
            {
                "tokens": dataset[index].tolist(),
                "pieces": [piece.decode(errors="backslashreplace") for piece in pieces],
                "text": dataset.text(index) if dataset.has_text else None,
                "mask": mask,
                "source": {"file": file, "line": line},
                "kept": dataset.kept(index),
            }
        )
        return
    size = counted(len(pieces), "token") + ("" if mask is None else f", {sum(mask):,} to learn")
    columns = dataset.kept(index).items()
    kept = [(name, spell(value) if isinstance(value, str) else column_text(value)) for name, value in columns]
    print_table([("document", f"{index} ({size})"), ("source", f"{spell(file)}, line {line}"), *kept])
    print()
    tokens = zip(_texts(pieces), map(bool, mask or [0] * len(pieces)), strict=True)
    print("".join(_coloured(tokens) if has_colour(sys.stdout) else _marked(tokens)))


def _texts(pieces: list[bytes]) -> Iterator[bytes]:
    """A character that spans several tokens shows in the last of them."""
    decoder = codecs.getincrementaldecoder("utf-8")("surrogateescape")
    for number, piece in enumerate(pieces, 1):
        yield decoder.decode(piece, final=number == len(pieces)).encode(errors="surrogateescape")


def _coloured(tokens: Iterator[tuple[bytes, bool]]) -> Iterator[str]:
    for number, (text, learned) in enumerate(tokens):
        yield f"\x1b[{_COLOURS[learned][number % 2]}m{spell(text)}\x1b[0m" + "\n" * text.endswith(b"\n")


def _marked(tokens: Iterator[tuple[bytes, bool]]) -> Iterator[str]:
    """Without colour, a bar parts tokens, and those to learn stand between double brackets."""
    for learned, run in groupby(tokens, key=lambda token: token[1]):
        text = "".join(spell(text) + ("\n" if text.endswith(b"\n") else "|") for text, _ in run).removesuffix("|")
        yield f"[[{text}]]" if learned else text
