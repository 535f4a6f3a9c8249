"""The step that adds each document's loss."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from tokenmill.jobs import ScoreDatasetSpec
from tokenmill.layout import Json
from tokenmill_worker.documents import Documents
from tokenmill_worker.steps import Counts
from tokenmill_worker.steps.weights.passages import each_document
from tokenmill_worker.steps.weights.step import Arrays, WeightsStep
from tokenmill_worker.tokenizer import ModelTokenizer

if TYPE_CHECKING:
    from tokenmill_worker.llama.packs import Tick
    from tokenmill_worker.llama.weights import Weights


class Score(WeightsStep):
    NAME = "score"
    spec: ScoreDatasetSpec

    def settle(self, weights: "Weights", tokenizer: ModelTokenizer) -> tuple[Json, int]:
        weights.check_predicts()
        return {}, 2

    def added_columns(self) -> Mapping[str, tuple[pa.DataType, Json]]:
        loss, scored = self._names
        return {loss: (pa.float32(), self.settings), scored: (pa.uint32(), self.settings)}

    def score(self, index: int) -> Counts:
        return self.run_weights(index)

    def compute(self, weights: "Weights", documents: Documents, tick: "Tick") -> tuple[Arrays, Json]:
        from tokenmill_worker.llama.inference import losses

        ids, context = self.reader.whole(documents), self.settings["context"]
        masks = None if documents.mask is None else each_document(documents, documents.mask)
        loss, scored = losses(weights, ids, masks, context=context, start=self.tokenizer.vocabulary.prefix, tick=tick)
        sums = {
            "nats": float(np.nansum(loss.astype(np.float64) * scored)),
            "scored": int(scored.sum()),
            "overlong": sum(len(each) > context for each in ids),
            "empty": int((scored == 0).sum()),
        }
        return {"loss": loss, "scored": scored}, sums

    def attach(self, documents: Documents, results: Arrays) -> Documents:
        loss, scored = self._names
        return documents.with_columns({loss: pa.array(results["loss"]), scored: pa.array(results["scored"])})

    def report(self) -> Json:
        sums = self.sums()
        nats = sums.pop("nats", 0)
        return {"loss": nats / sums["scored"] if sums["scored"] else None, **sums}

    @property
    def _names(self) -> tuple[str, str]:
        column = self.spec.column
        return ("loss", "scored") if column is None else (column, f"{column}_scored")
