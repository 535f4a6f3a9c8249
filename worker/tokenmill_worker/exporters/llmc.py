"""llm.c's `.bin`: a header of 256 integers, then flat ids."""

import shlex
import struct
from collections.abc import Iterator
from functools import partial

from tokenmill_worker.exporters.base import LOCAL_ONLY, Exporter, PiecedPart, Written, write_flat

HEADER_SIZE = 256 * 4
MAGIC_AND_VERSION = {"uint16": (20240520, 1), "uint32": (20240801, 7)}


def join(part: PiecedPart) -> None:
    part.start(".bin", struct.pack("<3i", *MAGIC_AND_VERSION[part.dtype.name], part.tokens).ljust(HEADER_SIZE, b"\0"))


def settings(written: Written) -> Iterator[str]:
    # The C trainer reads two-byte ids only.
    is_narrow = written.record["dtype"] == "uint16"
    command, *flags = (
        ("./train_gpt2cu", "-i", "-j") if is_narrow else ("train_llama3.py", "--input_bin", "--input_val_bin")
    )
    patterns = [shlex.quote(written.pattern(split, ".bin")) for split in written.parts]
    # Given no validation data, the C trainer looks for its own sample's.
    yield f"{command} {flags[0]} {patterns[0]} {flags[1]} {patterns[-1]}"
    if len(patterns) == 1:
        yield "# That validates on the training data. To hold some out, export with --split."
    if written.is_remote:
        yield LOCAL_ONLY


EXPORTER = Exporter(
    write=partial(write_flat, suffix=".bin", header_size=HEADER_SIZE),
    join=join,
    settings=settings,
    suffixes=(".bin",),
    delimiter="before",
    max_part_tokens=2**31 - 1,
)
