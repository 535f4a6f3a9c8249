"""datatrove's `.ds`, with the document ends and the metadata that nanotron reads."""

import re
from collections.abc import Iterator
from functools import partial

from tokenmill import storage
from tokenmill.layout import Json
from tokenmill_worker.exporters.base import Exporter, Part, Written, write_flat


def join(part: Part) -> None:
    index = part.create(".ds.index")
    for ends, _ in part.ends():
        index.write(ends)
    part.create(".ds.metadata").write(f"{_name(part.manifest)}|{part.dtype.itemsize}\n{part.tokens}\n".encode())


def settings(written: Written) -> Iterator[str]:
    width = 2 if written.record["dtype"] == "uint16" else 4
    for split, stem in written.stems.items():
        folder = stem.rpartition("/")[0]
        yield f"{split} = DatatroveFolderDataset({folder!r}, seq_len, filename_pattern='*.ds', token_size={width})"
    # Without these, nanotron takes the name in the metadata for a Hugging Face tokenizer.
    name, size = _name(written.manifest), written.manifest["vocabulary"]["size"]
    yield f"# nanotron, beside dataset_folder: tokenizer_name: {name}, token_size_in_bytes: {width}, vocab_size: {size}"


def _name(manifest: Json) -> str:
    return re.sub(r"[^\w.-]", "_", storage.name(manifest["model"]))


EXPORTER = Exporter(
    write=partial(write_flat, suffix=".ds"),
    join=join,
    settings=settings,
    suffixes=(".ds", ".ds.index", ".ds.metadata"),
    delimiter="after",
    part_size=2_000_000_000,
    folder_per_split=True,
)
