"""`tokenmill vocab`."""

import argparse

from tokenmill.cli import options
from tokenmill.cli.terminal import escape, format_size, note, spell


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a GGUF path or URL, or ollama://NAME")
    parser.add_argument("--out", required=True, metavar="FILE", help="the GGUF to write")
    options.add_overrides(parser)
    for flag, where in (
        ("--add-token", "in any text"),
        ("--add-control-token", "only where control tokens are parsed"),
    ):
        parser.add_argument(flag, action="append", default=[], metavar="TEXT", help=f"a new token, kept whole {where}")


def run(args: argparse.Namespace) -> int:
    from tokenmill import storage
    from tokenmill_worker.tokenizer.vocabulary_writer import write_vocab

    model = write_vocab(
        args.model, args.out, tokens=args.add_token, control_tokens=args.add_control_token, overrides=args.overrides
    )
    if model.flaw:
        note(model.flaw)
    for text in (*args.add_token, *args.add_control_token):
        print(f"{model.vocabulary.token_id(text)}\t{spell(text)}")
    facts = f"{model.vocabulary.size:,} tokens, {format_size(model.metadata.header_size)}"
    print(f"Wrote {escape(storage.redact(args.out))}: {facts}, fingerprint {model.fingerprint}.")
    return 0
