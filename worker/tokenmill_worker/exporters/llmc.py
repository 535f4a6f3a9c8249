"""llm.c's `.bin`: a header of 256 integers, then flat ids."""

import shlex
import struct
from collections.abc import Iterable, Iterator

from tokenmill_worker.exporters.base import Exporter, Rows, Target, Written

HEADER_SIZE = 256 * 4
MAGIC_AND_VERSION = {"uint16": (20240520, 1), "uint32": (20240801, 7)}


def write(target: Target, batches: Iterable[Rows]) -> None:
    file = target.open(".bin")
    file.write(bytes(HEADER_SIZE))
    tokens = 0
    for rows in batches:
        file.write(rows.ids.data)
        tokens += len(rows.ids)
    file.seek(0)
    file.write(struct.pack("<3i", *MAGIC_AND_VERSION[target.dtype.name], tokens))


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


EXPORTER = Exporter(write=write, settings=settings, suffixes=(".bin",), delimiter="before", max_part_tokens=2**31 - 1)
