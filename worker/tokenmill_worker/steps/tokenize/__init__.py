"""The step that turns files into a dataset."""

from tokenmill.jobs import DatasetSpec
from tokenmill.layout import Json
from tokenmill_worker.steps import Context, Phase
from tokenmill_worker.steps.tokenize.documents import write_documents
from tokenmill_worker.steps.tokenize.finishing import finish, stored_rejects
from tokenmill_worker.steps.tokenize.planning import begin
from tokenmill_worker.steps.tokenize.shard import run

__all__ = ["advance", "run", "stored_rejects", "write_documents"]


def advance(spec: DatasetSpec, finished: Phase | None, context: Context) -> Phase | Json:
    return finish(spec, finished.state, context) if finished else begin(spec, context)
