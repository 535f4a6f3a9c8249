"""The step that adds each document's loss."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from tokenmill.layout import Json
from tokenmill_worker.documents import Documents
from tokenmill_worker.steps.weights.course import Course
from tokenmill_worker.steps.weights.inputs import Reading, each
from tokenmill_worker.steps.weights.job import Arrays, WeightsJob
from tokenmill_worker.tokenizer import Tokenizer

if TYPE_CHECKING:
    from tokenmill_worker.llama.inference import Tick
    from tokenmill_worker.llama.weights import Weights


class Score(WeightsJob):
    KIND = "score"
    score = WeightsJob.run_weights

    @classmethod
    def settle(cls, spec: Any, weights: "Weights", tokenizer: Tokenizer) -> tuple[Json, int]:
        weights.check_predicts()
        return {}, 2

    def added_columns(self) -> Mapping[str, tuple[pa.DataType, Json]]:
        return {"loss": (pa.float32(), self.spec.settings), "scored": (pa.uint32(), self.spec.settings)}

    def attach(self, documents: Documents, results: Arrays) -> Documents:
        return documents.with_columns({name: pa.array(values) for name, values in results.items()})

    def report(self) -> Json:
        sums = self.sums()
        loss = sums.pop("nats", 0) / sums["scored"] if sums["scored"] else None
        return {"loss": loss, **sums}

    def compute(self, weights: "Weights", source: Reading, documents: Documents, tick: "Tick") -> tuple[Arrays, Json]:
        from tokenmill_worker.llama.inference import losses

        documents, context = source.whole(documents), self.spec.settings["context"]
        masks = None if documents.mask is None else each(documents, documents.mask)
        start = source.tokenizer.vocabulary.prefix
        loss, scored = losses(weights, each(documents), masks, context=context, start=start, tick=tick)
        sums = {
            "nats": float(np.nansum(loss.astype(np.float64) * scored)),
            "scored": int(scored.sum()),
            "overlong": int((documents.lengths > context).sum()),
            "empty": int((scored == 0).sum()),
        }
        return {"loss": loss, "scored": scored}, sums


_course = Course(Score)
advance, run = _course.advance, _course.run
