"""`tokenmill encode`."""

import argparse
import os

from tokenmill.cli import options
from tokenmill.cli.progress import ask
from tokenmill.cli.terminal import escape, note, print_json, spell
from tokenmill.errors import InputError
from tokenmill.jobs import TokenizeSpec


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("text", metavar="TEXT", nargs="?", help="the text (default: stdin, as it is)")
    options.add_model(parser)
    options.add_file_flags(parser, "add_special", "parse_special", "engine")
    shown = parser.add_mutually_exclusive_group()
    shown.add_argument("--pieces", action="store_true", help="print each token's text too")
    shown.add_argument("--count", action="store_true", help="print only the number of tokens")
    options.add_json(parser)
    options.add_redis(parser)


def run(args: argparse.Namespace) -> int:
    spec = TokenizeSpec(
        model=args.model,
        overrides=args.overrides,
        documents=[_read_text(args.text)],
        add_special=args.add_special,
        parse_special=args.parse_special,
        pieces=args.pieces,
        find_controls=True,
        engine=args.engine,
    )
    tokens = ask(args, spec)
    # A local worker has said it already.
    if tokens.warning and args.redis:
        note(escape(tokens.warning))
    if tokens.controls:
        spelled = escape(", ".join(tokens.controls[:3]))
        note(f"The text spells a control token ({spelled}), which stays text. Use --parse-special to get its id.")
    ids = tokens.ids(0)
    if args.count:
        print_json({"count": len(ids)}) if args.json else print(len(ids))
    elif args.json:
        print_json({"tokens": ids} | ({"pieces": list(map(_json_piece, tokens.pieces(0)))} if args.pieces else {}))
    elif args.pieces:
        for token, piece in zip(ids, tokens.pieces(0), strict=True):
            print(f"{token:>6}  '{spell(piece)}'")
    else:
        print(" ".join(map(str, ids)))
    return 0


def _read_text(argument: str | None) -> str:
    name, data = ("stdin", options.read_stdin()) if argument is None else ("The text", os.fsencode(argument))
    try:
        return data.decode()
    except UnicodeDecodeError as error:
        raise InputError(
            f"{name} is not UTF-8 (byte 0x{data[error.start]:02x} at offset {error.start}). "
            "Convert it, or use `tokenmill tokenize --encoding`."
        ) from None


def _json_piece(piece: bytes) -> str | list[int]:
    """As llama-server does, give the bytes of a piece that is not whole UTF-8."""
    try:
        return piece.decode()
    except UnicodeDecodeError:
        return list(piece)
