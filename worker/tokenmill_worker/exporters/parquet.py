"""A row for each document or pack, in the columns that `datasets`, TRL and Axolotl take as already tokenized."""

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import TYPE_CHECKING, Any

import numpy as np

from tokenmill_worker.documents import Documents
from tokenmill_worker.exporters.base import Exporter, Piece, PiecedPart, Written, commented_yaml

if TYPE_CHECKING:
    import pyarrow

NO_LOSS = -100
# As Parquet names the items of these lists.
_IDS, _MASK = "input_ids.list.element", "attention_mask.list.element"


def write(piece: Piece, batches: Iterable[Documents]) -> None:
    import pyarrow.parquet

    tables = (_table(rows, labels=piece.record["labels"]) for rows in batches)
    first = next(tables)
    with pyarrow.parquet.ParquetWriter(piece.save("rows"), first.schema, **_writer_options(first.schema)) as writer:
        for table in chain([first], tables):
            writer.write_table(table)


def _writer_options(schema: "pyarrow.Schema") -> dict[str, Any]:
    """Most of an export's time goes into encoding ids and masks, so those get only what makes them smaller."""
    import pyarrow.parquet

    pyarrow.parquet.write_metadata(schema, footer := pyarrow.BufferOutputStream())
    leaves = pyarrow.parquet.read_metadata(pyarrow.BufferReader(footer.getvalue())).schema
    paths = [leaf.path for leaf in leaves]
    return {
        "use_dictionary": [path for path in paths if path not in (_MASK, "text")],
        "compression": dict.fromkeys(paths, "snappy") | {_IDS: "none", _MASK: "zstd"},
        "write_statistics": False,
        "write_batch_size": 1 << 16,
        # A page of this size is encoded within the processor's cache.
        "data_page_size": 1 << 16,
    }


def join(part: PiecedPart) -> None:
    from tokenmill_worker.exporters.parquet_files import join_files

    join_files(part.saved("rows"), part.create(".parquet"))


def _table(rows: Documents, *, labels: bool) -> "pyarrow.Table":
    import pyarrow

    flat = {"input_ids": rows.ids, "attention_mask": np.ones(len(rows.ids), np.int8)}
    if labels:
        flat["labels"] = rows.ids if rows.mask is None else np.where(rows.mask, rows.ids, NO_LOSS)
    offsets = pyarrow.array(rows.offsets, pyarrow.int32())
    columns = {name: pyarrow.ListArray.from_arrays(offsets, values) for name, values in flat.items()}
    if rows.texts is not None:
        columns["text"] = rows.texts
    if rows.columns is not None:
        columns |= dict(zip(rows.columns.column_names, rows.columns.columns, strict=True))
    return pyarrow.table(columns)


def settings(written: Written) -> Iterator[str]:
    files = {split: written.pattern(split, ".parquet") for split in written.parts}
    yield f"datasets.load_dataset('parquet', data_files={files!r})"
    # TRL's default length would cut the rows, and its default precision fails on a CPU or an older GPU.
    template = f", chat_template_path={written.template!r}" if written.template else ""
    yield f"SFTConfig(max_length=None, packing=False, bf16=False{template})"
    pack = written.record["pack"]
    longest = pack or written.manifest["lengths"]["max"]
    yield f"# Those are for TRL's SFTTrainer. Rows have up to {longest:,} tokens. On a recent GPU, bf16=True is faster."
    if written.template and written.is_remote:
        yield "# Trainers read the chat template from a disk only: copy it there, and change its path."
    if pack:
        yield "# For a model with recurrent or convolutional layers, add padding_free=True to keep documents apart."
    elif not (written.manifest["mask"] or written.manifest["suffix"]):
        yield "# No row ends in EOS, and trainers add none. To teach a model to stop, use `tokenize --append-eos`."
    yield from _for_axolotl(written, longest)


def _for_axolotl(written: Written, longest: int) -> Iterator[str]:
    if written.record["pack"] and written.manifest["mask"]:
        yield "# Axolotl would let packed chats attend to each other: export without --pack, and use sample_packing."
    elif not written.record["labels"]:
        yield "# Axolotl needs a labels column: export with --labels."
    else:
        yield f"# For Axolotl{', in which the texts of a row attend to each other' if written.record['pack'] else ''}:"
        # It reads no pattern on S3, and caches by `path`, so each file is an entry. It drops rows past `sequence_len`.
        entries = {
            "datasets" if split == "train" else "test_datasets": [
                {"path": f"{prefix}.parquet", "ds_type": "parquet", "split": "train"} for prefix in parts
            ]
            for split, parts in written.parts.items()
        }
        template = {"chat_template": "jinja", "chat_template_jinja": written.template} if written.template else {}
        yield from commented_yaml(**entries, sequence_len=longest, **template)


EXPORTER = Exporter(
    write=write,
    join=join,
    settings=settings,
    suffixes=(".parquet",),
    dtype=lambda manifest: "int32",
    keeps_columns=True,
    part_size=1_000_000_000,
)
