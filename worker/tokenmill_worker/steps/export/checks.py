"""What an export refuses before it writes anything."""

from tokenmill.dataset import Dataset
from tokenmill.errors import DatasetError, LimitError, UsageError
from tokenmill.jobs import ExportSpec
from tokenmill.wording import option
from tokenmill_worker.exporters import EXPORTERS, check_format
from tokenmill_worker.store.reading import keyless_cut, was_split

MAX_PACK = 1 << 22


def check_export(spec: ExportSpec, dataset: Dataset) -> None:
    manifest = dataset.manifest
    check_format(spec.format, has_mask=manifest["mask"], has_columns=bool(manifest["kept"]) or spec.text)
    if spec.labels and spec.format != "parquet":
        raise UsageError(
            f"{option('labels', True)} is for a column of ids, and {spec.format} has none. "
            f"Use {option('format', 'parquet')}."
        )
    if spec.text and not EXPORTERS[spec.format].keeps_columns:
        raise UsageError(
            f"{option('text', True)} adds columns, and {spec.format} has none. "
            f"Use {option('format', 'parquet')} or jsonl."
        )
    if not manifest["documents"]:
        raise DatasetError(f"{dataset.name} has no documents, so there is nothing to export.")
    if manifest["vocabulary"].get("several_templates"):
        raise DatasetError(
            f"The chats of {dataset.name} were rendered with different chat templates, and a model has one. "
            f"Tokenize all with the same {option('chat_template')}."
        )
    if spec.pack:
        _check_pack(spec, spec.pack, dataset)
    if spec.split:
        _check_split(dataset)


def _check_pack(spec: ExportSpec, length: int, dataset: Dataset) -> None:
    exporter, pack = EXPORTERS[spec.format], option("pack")
    if exporter.delimiter or not exporter.has_ids:
        raise UsageError(f"A trainer that reads {spec.format} cuts its own samples. Use {pack} with parquet or npy.")
    if spec.text:
        raise UsageError(f"A packed row has no one text, file and line. Leave out {pack} or {option('text', True)}.")
    if length > MAX_PACK:
        raise LimitError(f"{option('pack', length)} is over the limit of {MAX_PACK:,} tokens.")
    longest = dataset.manifest["lengths"]["max"]
    if dataset.manifest["mask"] and longest > length:
        raise DatasetError(
            f"The longest chat has {longest:,} tokens, and a chat is never cut. "
            f"Raise {pack}, or tokenize with {option('max_length', length)}."
        )


def _check_split(dataset: Dataset) -> None:
    if step := keyless_cut(dataset):
        raise DatasetError(
            f"{dataset.name} holds chunks that an older release cut, with no note of their records, so a split "
            f"would put parts of one record on both sides. Run `tokenmill {step}` again with this "
            f"release, or leave out {option('split')}."
        )
    if any("chunk_start" in each.manifest["kept"] and not was_split(each.steps) for each in dataset.stored):
        raise DatasetError(
            f'{dataset.name} was read from files of chunks, as its column "chunk_start" shows, so a split would put '
            "parts of one record on both sides. Split the dataset that those files came from, or tokenize the whole "
            f"records with {option('overlong', 'split')}."
        )
