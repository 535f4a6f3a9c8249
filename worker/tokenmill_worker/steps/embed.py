"""The step that adds each document's embedding."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from tokenmill.errors import UsageError
from tokenmill.jobs import EmbedDatasetSpec
from tokenmill.layout import Json
from tokenmill.wording import option
from tokenmill_worker.documents import Documents
from tokenmill_worker.steps import Counts
from tokenmill_worker.steps.weights import splitting
from tokenmill_worker.steps.weights.passages import TextEncoder
from tokenmill_worker.steps.weights.step import Arrays, WeightsStep
from tokenmill_worker.steps.weights.windows import WindowMaker, pooled_token
from tokenmill_worker.tokenizer import ModelTokenizer

if TYPE_CHECKING:
    from tokenmill_worker.llama.packs import Tick
    from tokenmill_worker.llama.weights import Weights


class Embed(WeightsStep):
    NAME = "embed"
    spec: EmbedDatasetSpec

    @property
    def cuts_documents(self) -> bool:
        return self.spec.overlong == "split"

    def settle(self, weights: "Weights", tokenizer: ModelTokenizer) -> tuple[Json, int]:
        spec = self.spec
        if self.cuts_documents and spec.column.lower() in splitting.COLUMNS:
            split = option("overlong", "split")
            raise UsageError(f"{split} writes a column {spec.column} of its own. Give another {option('column')}.")
        pooling = weights.file.pooling(spec.pooling)
        settings: Json = {
            "prefix": spec.prefix,
            "pooling": pooling,
            "overlong": "split" if self.cuts_documents else "mean",
        }
        if spec.overlap:
            settings["overlap"] = spec.overlap
        if (end := pooled_token(tokenizer.vocabulary, pooling, spec.overrides)) is not None:
            settings["end"] = end
        # This refuses a prefix or an overlap that leaves no room.
        self._window_maker(settings | {"context": weights.file.context(spec.context)})
        return settings, weights.width

    def check_dataset(self) -> None:
        if self.cuts_documents:
            splitting.check(self.dataset)
        super().check_dataset()

    def columns_to_keep(self) -> Iterable[str]:
        replaceable = splitting.replaceable_columns(self.dataset) if self.cuts_documents else set()
        return [name for name in super().columns_to_keep() if name not in replaceable]

    def advice_for_column(self, name: str) -> str:
        if name.lower() == self.spec.column.lower():
            return super().advice_for_column(name)
        return f"Do not keep that column, or leave out {option('overlong', 'split')}."

    def added_columns(self) -> Mapping[str, tuple[pa.DataType, Json]]:
        places = splitting.COLUMNS if self.cuts_documents else {}
        return {
            **{name: (kind, {}) for name, kind in places.items()},
            self.spec.column: (pa.list_(pa.float32(), self.width), self.settings),
        }

    def embed(self, index: int) -> Counts:
        return self.run_weights(index)

    def compute(self, weights: "Weights", documents: Documents, tick: "Tick") -> tuple[Arrays, Json]:
        from tokenmill_worker.llama.inference import embeddings

        maker = self._window_maker(self.settings)
        chunks = splitting.cut(documents, self.reader, maker) if self.cuts_documents else None
        if chunks:
            documents = splitting.as_documents(chunks, documents, self.dataset)
        windows = maker.windows(self.reader.passages(documents))
        rows = windows.means(embeddings(weights, windows.ids, pooling=self.settings["pooling"], tick=tick))
        pieces = np.bincount(chunks.owners if chunks else windows.owners)
        sums = {"overlong": int((pieces > 1).sum()), "empty": int((~rows.any(axis=1)).sum())}
        return {"embedding": rows, **(chunks._asdict() if chunks else {})}, sums

    def attach(self, documents: Documents, results: Arrays) -> Documents:
        rows = results.pop("embedding")
        if self.cuts_documents:
            documents = splitting.as_documents(splitting.Chunks(**results), documents, self.dataset)
        return documents.with_columns({self.spec.column: pa.FixedSizeListArray.from_arrays(rows.ravel(), self.width)})

    def report(self) -> Json:
        return {"width": self.width, **self.sums()}

    def _window_maker(self, settings: Json) -> WindowMaker:
        encoder, spec = TextEncoder(self.tokenizer, self.spec.engine), self.spec
        end = settings.get("end")
        return WindowMaker(encoder, context=settings["context"], prefix=spec.prefix, end=end, overlap=spec.overlap)
