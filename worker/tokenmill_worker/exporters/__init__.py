"""The layouts that trainers read. A new one is a module and a row here, and a name in `tokenmill.jobs.Format`."""

from tokenmill.errors import UsageError
from tokenmill.wording import option
from tokenmill_worker.exporters import datatrove, jsonl, llmc, megatron, npy, parquet, raw
from tokenmill_worker.exporters.base import ID_COLUMNS, Exporter, Piece, PiecedPart, Sink, Written

__all__ = ["EXPORTERS", "ID_COLUMNS", "Exporter", "Piece", "PiecedPart", "Sink", "Written", "check_format"]

EXPORTERS = {
    "npy": npy.EXPORTER,
    "megatron": megatron.EXPORTER,
    "parquet": parquet.EXPORTER,
    "datatrove": datatrove.EXPORTER,
    "llmc": llmc.EXPORTER,
    "raw": raw.EXPORTER,
    "jsonl": jsonl.EXPORTER,
}


def check_format(export_format: str, *, has_mask: bool, has_columns: bool = True) -> None:
    if has_mask and not has_columns and not EXPORTERS[export_format].has_ids:
        raise UsageError(
            f"For chats, {export_format} holds the columns alone, and these have none. "
            f"Tokenize them with {option('keep', '*')}."
        )
    if has_mask and EXPORTERS[export_format].delimiter:
        raise UsageError(
            f"{export_format} has no place for a chat's mask, so a model would learn the users' turns too. "
            f"Use {option('format', 'parquet')} or npy."
        )
