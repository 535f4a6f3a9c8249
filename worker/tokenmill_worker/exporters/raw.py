"""Flat ids and nothing else, as nanoGPT maps them."""

from collections.abc import Iterator
from functools import partial

from tokenmill_worker.exporters.base import LOCAL_ONLY, Exporter, Written, write_flat


def settings(written: Written) -> Iterator[str]:
    dtype = written.record["dtype"]
    for split in written.parts:
        yield written.assignment(split, split, ".bin", f"np.memmap({{}}, dtype=np.{dtype}, mode='r')")
    yield f"vocab_size = {written.manifest['vocabulary']['size']}"
    if written.is_remote:
        yield LOCAL_ONLY
    if any(len(parts) > 1 for parts in written.parts.values()):
        yield "# nanoGPT reads one file for each split, so export without --part-size for it."
    elif "validation" in written.parts:
        yield "# nanoGPT looks for train.bin and val.bin, so rename validation.bin for it."
    if dtype != "uint16":
        yield f"# The ids take 4 bytes each. nanoGPT assumes 2: change np.uint16 to np.{dtype} in its get_batch."


EXPORTER = Exporter(write=partial(write_flat, suffix=".bin"), settings=settings, suffixes=(".bin",), delimiter="after")
