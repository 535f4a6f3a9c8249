"""datatrove's `.ds`, with the document ends and the metadata that nanotron reads."""

import re
import shlex
from collections.abc import Iterator
from functools import partial

from tokenmill import storage
from tokenmill.layout import Json
from tokenmill_worker.exporters.base import Exporter, PiecedPart, Written, commented_yaml, write_flat


def join(part: PiecedPart) -> None:
    index = part.create(".ds.index")
    for ends, _ in part.ends():
        index.write(ends)
    # Without the ids' width, datatrove's merger would take them for two bytes each.
    name = _hub_name(part.manifest) or re.sub(r"[^\w.-]", "_", storage.name(part.manifest["model"]))
    part.create(".ds.metadata").write(f"{name}|{part.dtype.itemsize}\n{part.tokens}\n".encode())


def _hub_name(manifest: Json) -> str | None:
    hub = manifest["vocabulary"].get("hub")
    return hub.removeprefix("hf://").partition("@")[0] if hub else None


def settings(written: Written) -> Iterator[str]:
    width = 2 if written.record["dtype"] == "uint16" else 4
    folders = {split: stem.rpartition("/")[0] for split, stem in written.stems.items()}
    for split, folder in folders.items():
        files = f"filename_pattern={written.pattern(split, '.ds').rpartition('/')[2]!r}, recursive=False"
        yield f"{split} = DatatroveFolderDataset({folder!r}, seq_len, {files}, token_size={width})"
    hub_name = _hub_name(written.manifest)
    name = hub_name or "NAME"
    yield f"# For nanotron's data.dataset. {name} is the model's Hugging Face tokenizer, as in tokenizer_name_or_path."
    yield from commented_yaml(
        dataset_folder=[folders["train"]],
        tokenizer_name=name,
        token_size_in_bytes=width,
        vocab_size=written.manifest["vocabulary"]["size"],
    )
    if not hub_name:
        yield "# nanotron wants that name in each .ds.metadata too. After any `tokenmill verify`, change it there with:"
        # It reads those from a disk only, so for an export on S3 they are in the user's own copy.
        folder = "COPY" if written.is_remote else shlex.quote(folders["train"])
        yield f"# sed -i '1s,.*|,NAME|,' {folder}/train*.ds.metadata"


EXPORTER = Exporter(
    write=partial(write_flat, suffix=".ds"),
    join=join,
    settings=settings,
    suffixes=(".ds", ".ds.index", ".ds.metadata"),
    delimiter="after",
    part_size=2_000_000_000,
    folder_per_split=True,
)
