"""Flags and value types that several commands share."""

import argparse
import os
import re
import sys
from typing import TYPE_CHECKING, Any

from tokenmill import limits
from tokenmill.cli.terminal import note
from tokenmill.errors import LimitError, UsageError

if TYPE_CHECKING:
    from tokenmill.client import Client


def size(text: str) -> int:
    """Bytes from "64MB", "1.5g" (powers of 1000), "64MiB" (of 1024) or a bare number."""
    match = re.fullmatch(r"(\d{1,18}(?:\.\d+)?) ?(?:([kmgt])(i?))?b?", text.strip().lower())
    if match:
        number, prefix, binary = match.groups()
        if count := round(float(number) * (1024 if binary else 1000) ** " kmgt".index(prefix or " ")):
            return int(count)
    raise argparse.ArgumentTypeError(f"{text!r} is not a size such as 500kB, 64MB or 2GiB")


def count(text: str) -> int:
    """A number such as "500k", "1.5M", "10B" or "2T"."""
    if match := re.fullmatch(r"(\d{1,18}(?:\.\d+)?)([kmbt]?)", text.strip().lower().replace("_", "")):
        from decimal import Decimal

        number = Decimal(match[1]) * 1000 ** " kmbt".index(match[2] or " ")
        if number and number == int(number):
            return int(number)
    raise argparse.ArgumentTypeError(f"{text!r} is not a count such as 5000, 500k, 1.5M or 10B")


def natural(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of 0 or more")
    return int(text)


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of 1 or more")
    return int(text)


def layers(text: str) -> int | str:
    return text if text == "all" else natural(text)


def fraction(text: str) -> float:
    if not 0 <= float(text) <= 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not between 0 and 1")
    return float(text)


def add_model(parser: argparse.ArgumentParser, *, required: bool = True) -> None:
    parser.add_argument(
        "--model",
        required=required,
        help="a GGUF, or a Hugging Face OWNER/NAME, folder or tokenizer.json; with --redis, the served name",
    )
    add_overrides(parser)


class _SetKey(argparse.Action):
    def __call__(self, parser: object, namespace: argparse.Namespace, pair: object, flag: object = None) -> None:
        key, equals, value = str(pair).partition("=")
        if not equals:
            raise argparse.ArgumentError(self, f"{pair!r} is not KEY=VALUE, such as tokenizer.ggml.pre=llama-bpe")
        namespace.overrides = namespace.overrides | {key: value}


def add_overrides(parser: argparse.ArgumentParser, metavar: str = "KEY=VALUE") -> None:
    """`args.overrides` is a dict. Its keys and values are checked when the model is opened."""
    parser.add_argument(
        "--set",
        dest="overrides",
        metavar=metavar,
        action=_SetKey,
        default={},
        help="change a key of the GGUF's vocabulary, such as tokenizer.ggml.pre; may be repeated",
    )


def add_redis(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--redis",
        metavar="URL",
        default=os.environ.get("TOKENMILL_REDIS_URL") or None,
        help="the Redis of a fleet (default: $TOKENMILL_REDIS_URL)",
    )


def add_workers(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--workers", metavar="N", type=positive, help="worker processes (default: one for each core)")


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the result as JSON")


def add_special(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--no-add-special",
        dest="add_special",
        action="store_false",
        help="leave out the BOS and EOS that the model adds",
    )
    parser.add_argument(
        "--parse-special", action="store_true", help="recognise control tokens that the text spells out"
    )


def add_engine(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--engine",
        choices=["auto", "native", "llama.cpp", "tokenizers"],
        default="auto",
        help="what tokenizes (default: the native core where it agrees with the model's own library)",
    )


def require_redis(args: argparse.Namespace, what: str) -> None:
    if not args.redis:
        raise UsageError(f"{what} needs a fleet. Give --redis URL, or set TOKENMILL_REDIS_URL.")


def add_file_form(group: Any) -> None:
    group.add_argument("--encoding", metavar="NAME", help="of text, JSON and CSV files (default: utf-8)")
    group.add_argument(
        "--input-format",
        choices=["jsonl", "json", "parquet", "arrow", "csv", "tsv", "text"],
        help="read every input as this (default: by its suffix)",
    )
    group.add_argument("--quoting", choices=["csv", "none"], help="whether quotes enclose a CSV's or TSV's cells")


def read_stdin() -> bytes:
    data = sys.stdin.buffer.read(limits.MAX_PAYLOAD_SIZE + 1)
    if len(data) > limits.MAX_PAYLOAD_SIZE:
        raise LimitError(f"stdin holds more than {limits.MAX_PAYLOAD_SIZE:,} bytes. {limits.USE_A_DATASET}")
    return data


def connect(args: argparse.Namespace) -> "Client":
    """The client that `--redis` and `--workers` ask for. Use it in a `with` block."""
    from tokenmill.client import Client

    workers = getattr(args, "workers", None)
    if args.redis and workers:
        note("--workers has no effect with --redis: the job runs on the fleet's workers.")
    gpu_options = {name: getattr(args, name, None) for name in ("gpus", "gpu_layers")}
    return Client(args.redis or None, workers=None if args.redis else workers, **gpu_options)
