"""The step that adds each document's embedding."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from tokenmill.errors import UsageError
from tokenmill.layout import Json
from tokenmill_worker.documents import Documents
from tokenmill_worker.steps.weights.chunks import Chunker
from tokenmill_worker.steps.weights.course import Course
from tokenmill_worker.steps.weights.inputs import Reading, each, joined
from tokenmill_worker.steps.weights.job import Arrays, WeightsJob
from tokenmill_worker.tokenizer import Tokenizer

if TYPE_CHECKING:
    from tokenmill_worker.llama.inference import Tick
    from tokenmill_worker.llama.weights import Weights


class Embed(WeightsJob):
    KIND = "embed"
    embed = WeightsJob.run_weights

    @classmethod
    def settle(cls, spec: Any, weights: "Weights", tokenizer: Tokenizer) -> tuple[Json, int]:
        overlong = "split" if spec.overlong == "split" else "mean"
        if spec.max_length and spec.overlong in ("mean", "split"):
            raise UsageError("With --max-length, give --overlong drop or truncate. To size the chunks, use --context.")
        Chunker(Reading.own(tokenizer, spec.engine), weights.file.context(spec.context), spec.prefix)
        settings = {"prefix": spec.prefix, "pooling": weights.file.pooling(spec.pooling), "overlong": overlong}
        return settings, weights.width

    def options(self) -> Json:
        if self._splits and self.dataset.manifest["mask"]:
            raise UsageError("--overlong split is for plain text, since a chunk of a chat is no chat. Leave it out.")
        return super().options()

    def added_columns(self) -> Mapping[str, tuple[pa.DataType, Json]]:
        types = {"embedding": pa.list_(pa.float32(), self.spec.width)} | (
            {"chunk": pa.uint32()} if self._splits else {}
        )
        return {name: (kind, self.spec.settings) for name, kind in types.items()}

    def attach(self, documents: Documents, results: Arrays) -> Documents:
        columns = {"embedding": pa.FixedSizeListArray.from_arrays(results["embedding"].ravel(), self.spec.width)}
        if self._splits:
            places, before, after = results["places"], self.dataset.manifest["prefix"], self.dataset.manifest["suffix"]
            owners = places[:, 0]
            ids = [documents.document(owner)[len(before) :][start:stop] for owner, start, stop in places.tolist()]
            # Only the rows are wanted of `take`, which would copy a long document once for each of its chunks.
            rows = replace(documents, offsets=np.zeros_like(documents.offsets)).take(owners)
            chunks = joined(ids, before, after)
            documents = replace(rows, ids=chunks.ids, offsets=chunks.offsets)
            columns["chunk"] = pa.array(np.arange(len(owners)) - owners.searchsorted(owners), pa.uint32())
        return documents.with_columns(columns)

    def report(self) -> Json:
        return {"width": self.spec.width, **self.sums()}

    @property
    def _splits(self) -> bool:
        return bool(self.spec.settings["overlong"] == "split")

    def compute(self, weights: "Weights", source: Reading, documents: Documents, tick: "Tick") -> tuple[Arrays, Json]:
        from tokenmill_worker.llama.inference import embeddings

        settings = self.spec.settings
        chunks = Chunker(source, settings["context"], settings["prefix"]).cut(each(documents))
        rows = embeddings(weights, chunks.windows, pooling=settings["pooling"], tick=tick)
        sums = {"overlong": int((np.bincount(chunks.places[:, 0]) > 1).sum()), "empty": int((~rows.any(axis=1)).sum())}
        if self._splits:
            return {"embedding": rows, "places": chunks.places}, sums
        return {"embedding": chunks.means(rows, len(documents))}, sums


_course = Course(Embed)
advance, run = _course.advance, _course.run
