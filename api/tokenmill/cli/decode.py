"""`tokenmill decode`."""

import argparse
import re
import sys

from tokenmill.cli import options
from tokenmill.cli.progress import ask
from tokenmill.cli.terminal import print_json, spell
from tokenmill.errors import InputError, UsageError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "ids", metavar="ID", nargs="*", help="token ids; commas and brackets do no harm (default: stdin)"
    )
    options.add_model(parser)
    options.add_json(parser)
    options.add_redis(parser)


def run(args: argparse.Namespace) -> int:
    from tokenmill.jobs import DecodeSpec

    words = re.findall(r"[^\s,\[\]]+", " ".join(args.ids) or options.read_stdin().decode(errors="replace"))
    for word in words:
        if not re.fullmatch(r"-?[0-9]{1,30}", word):
            raise (UsageError if args.ids else InputError)(f"{word[:40]!r} is not a token id. Give whole numbers.")
    texts = ask(args, DecodeSpec(model=args.model, overrides=args.overrides, documents=[list(map(int, words))]))
    if args.json:
        print_json({"text": texts[0]})
    elif sys.stdout.isatty():
        print(spell(texts.raw[0], keep_lines=True))
    else:
        # Exactly the text, so that `encode | decode` gives a file back.
        sys.stdout.buffer.write(texts.raw[0])
    return 0
