"""Values as the command line writes them."""

import argparse
import re
from typing import Any

import msgspec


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


def numbers(text: str) -> tuple[float, ...]:
    try:
        return tuple(map(float, text.split(",")))
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a list of numbers such as 0.6,0.3,0.1") from None


def names(text: str) -> tuple[str, ...]:
    return tuple(name.strip() for name in text.split(","))


def key_and_text(pair: str) -> tuple[str, str]:
    key, equals, value = pair.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"{pair!r} is not KEY=VALUE, such as tokenizer.ggml.pre=llama-bpe")
    return key, value


def key_and_json(pair: str) -> tuple[str, Any]:
    key, _, value = pair.partition("=")
    try:
        if key.isidentifier():
            return key, msgspec.json.decode(value)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        pass
    raise argparse.ArgumentTypeError(f"{pair!r} is not KEY=JSON, such as enable_thinking=false or 'name=\"Ada\"'")
