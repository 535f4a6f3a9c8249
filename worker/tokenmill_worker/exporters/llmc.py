"""llm.c's `.bin`: a header of 256 integers, then flat ids."""

import shlex
import struct
from collections.abc import Iterator
from functools import partial

from tokenmill_worker.exporters.base import Exporter, Part, Written, write_flat

HEADER_SIZE = 256 * 4
MAGIC_AND_VERSION = {"uint16": (20240520, 1), "uint32": (20240801, 7)}


def join(part: Part) -> None:
    part.start(".bin", struct.pack("<3i", *MAGIC_AND_VERSION[part.dtype.name], part.tokens).ljust(HEADER_SIZE, b"\0"))


def settings(written: Written) -> Iterator[str]:
    # The C trainer reads two-byte ids only.
    is_narrow = written.record["dtype"] == "uint16"
    command, *flags = (
        ("./train_gpt2cu", "-i", "-j") if is_narrow else ("train_llama3.py", "--input_bin", "--input_val_bin")
    )
    inputs = (
        f"{flag} {shlex.quote(stem + '*.bin')}" for flag, stem in zip(flags, written.stems.values(), strict=False)
    )
    yield " ".join([command, *inputs])


EXPORTER = Exporter(
    write=partial(write_flat, suffix=".bin", header_size=HEADER_SIZE),
    join=join,
    settings=settings,
    suffixes=(".bin",),
    delimiter="before",
    max_part_tokens=2**31 - 1,
)
