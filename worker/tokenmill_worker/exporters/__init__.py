"""The layouts that trainers read. A new one is a module and a row here, and a name in `tokenmill.jobs.Format`."""

from tokenmill.errors import UsageError
from tokenmill.wording import option
from tokenmill_worker.exporters import datatrove, llmc, megatron, npy, parquet, raw
from tokenmill_worker.exporters.base import Exporter, Piece, PiecedPart, Sink, Written, reserve_names

__all__ = ["EXPORTERS", "Exporter", "Piece", "PiecedPart", "Sink", "Written", "check_format", "reserve_names"]

EXPORTERS = {
    "npy": npy.EXPORTER,
    "megatron": megatron.EXPORTER,
    "parquet": parquet.EXPORTER,
    "datatrove": datatrove.EXPORTER,
    "llmc": llmc.EXPORTER,
    "raw": raw.EXPORTER,
}


def check_format(export_format: str, *, has_mask: bool) -> None:
    if has_mask and EXPORTERS[export_format].delimiter:
        raise UsageError(
            f"{export_format} has no place for a chat's mask, so a model would learn the users' turns too. "
            f"Use {option('format', 'parquet')} or npy."
        )
