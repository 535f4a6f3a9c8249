"""The dataset job. Its truth lives in the output folder, so any step may be repeated, by any worker."""

from tokenmill_worker.tasks.dataset.documents import write_documents
from tokenmill_worker.tasks.dataset.finishing import finish, stored_rejects
from tokenmill_worker.tasks.dataset.planning import begin
from tokenmill_worker.tasks.dataset.shard import run_shard

__all__ = ["begin", "finish", "run_shard", "stored_rejects", "write_documents"]
