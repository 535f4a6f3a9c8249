"""The layouts that trainers read. A new one is a module and a row here, and a name in `tokenmill.jobs.Format`."""

from tokenmill_worker.exporters import datatrove, llmc, megatron, npy, parquet, raw
from tokenmill_worker.exporters.base import Exporter, Rows, Target, Written

__all__ = ["EXPORTERS", "Exporter", "Rows", "Target", "Written"]

EXPORTERS = {
    "npy": npy.EXPORTER,
    "megatron": megatron.EXPORTER,
    "parquet": parquet.EXPORTER,
    "datatrove": datatrove.EXPORTER,
    "llmc": llmc.EXPORTER,
    "raw": raw.EXPORTER,
}
