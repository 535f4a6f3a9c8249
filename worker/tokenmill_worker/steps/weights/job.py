"""Runs the weights over a dataset in tasks of like cost, and then writes their results beside its parts."""

import io
from abc import abstractmethod
from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from tokenmill import layout, storage
from tokenmill.dataset import open_dataset
from tokenmill.dataset.views import locate
from tokenmill.errors import DatasetError, IncompatibleWorkerError
from tokenmill.layout import Json
from tokenmill_worker.documents import Documents
from tokenmill_worker.steps import Context, Counts, Phase
from tokenmill_worker.steps.derived import DerivedStep
from tokenmill_worker.steps.weights.inputs import Reading, is_own
from tokenmill_worker.store.folder import note_name
from tokenmill_worker.store.manifest import Totals
from tokenmill_worker.store.parts import PartWriter
from tokenmill_worker.store.reading import read_part
from tokenmill_worker.tokenizer import Tokenizer

if TYPE_CHECKING:
    from tokenmill_worker.llama.inference import Tick
    from tokenmill_worker.llama.weights import Weights

Arrays = dict[str, NDArray[Any]]

# A task's parameters times its tokens. One core does this in about a minute, and a GPU is taken to do 50 times more.
TASK_COST, GPU_FACTOR = 6 * 10**12, 50
# A small input still makes this many tasks, for as many workers. But none has under a twelfth of the usual cost, or
# under `LEAST_TOKENS` if that is less, since each leaves a batch half empty.
SPREAD, LEAST_TOKENS = 256, 16_384
# The most bytes of new columns in one task's result, and in one part.
COLUMN_SIZE = 64_000_000


class WeightsSpec(Struct, frozen=True, kw_only=True):
    """A job's spec, and what its first worker learnt from the model. `DerivedStep` takes it for a spec."""

    spec: Any
    kind: str
    sources: tuple[str, ...]
    from_files: bool
    # What the values depend on, such as the identity of the weights. The plan and each new column record it.
    settings: Json
    fingerprint: str
    # The numbers in a document's result.
    width: int
    task_tokens: int

    def plan_options(self) -> Json:
        return {}

    @property
    def out(self) -> str:
        return str(self.spec.out)

    @property
    def overwrite(self) -> bool:
        return bool(self.spec.overwrite)

    @property
    def run(self) -> str:
        return str(self.spec.run)


class WeightsJob(DerivedStep):
    """The first phase is called `KIND`, and a subclass gives `run_weights` that name too."""

    KIND: ClassVar[str]
    spec: WeightsSpec

    @classmethod
    def order(cls, spec: Any, sources: tuple[str, ...], from_files: bool, context: Context) -> WeightsSpec:
        weights, tokenizer = context.weights, context.tokenizer.overridden(spec.overrides)
        settings, width = cls.settle(spec, weights, tokenizer)
        if not from_files and (dataset := open_dataset(sources)).manifest["mask"] and not is_own(dataset, tokenizer):
            raise DatasetError(
                f"{dataset.name} holds chats in another vocabulary than {weights.file.name}'s, and their template and "
                f"masks do not carry over. Give `tokenmill {cls.KIND}` the chats' files, with --chat."
            )
        return WeightsSpec(
            spec=spec,
            kind=cls.KIND,
            sources=sources,
            from_files=from_files,
            settings={"weights": weights.identity, "context": weights.file.context(spec.context), **settings},
            fingerprint=tokenizer.fingerprint,
            width=width,
            task_tokens=max(TASK_COST * (GPU_FACTOR if weights.on_gpu else 1) // weights.file.parameters, 1),
        )

    @classmethod
    @abstractmethod
    def settle(cls, spec: Any, weights: "Weights", tokenizer: Tokenizer) -> tuple[Json, int]:
        """The step's own settings, and the `width` of its results. It raises if the model cannot do the job."""

    @abstractmethod
    def compute(self, weights: "Weights", source: Reading, documents: Documents, tick: "Tick") -> tuple[Arrays, Json]:
        """One task's results, and some sums for `report`."""

    @abstractmethod
    def attach(self, documents: Documents, results: Arrays) -> Documents:
        """One task's documents with their new columns."""

    def options(self) -> Json:
        return self.spec.settings | {"tokenizer": self.spec.fingerprint}

    def phases(self) -> Iterator[Phase]:
        yield self.noted(self.KIND, int(self._task_ends[-1]), needs="weights")
        yield self.writing()

    def run_weights(self, index: int) -> Counts:
        documents, weights, done = self._documents(index), self.context.weights, 0
        tokenizer = self.context.tokenizer.overridden(self.spec.spec.overrides)
        if (weights.identity, tokenizer.fingerprint) != (
            self.spec.settings["weights"],
            self.spec.fingerprint,
        ):
            raise IncompatibleWorkerError(
                f"{weights.file.name} is not the model that this job began with. "
                "Put that file back to resume, or give --overwrite to start again with this one."
            )

        def tick(tokens: int) -> None:
            nonlocal done
            done = min(done + tokens, len(documents.ids))
            self.context.tick(self.counts(0, done))

        results, sums = self.compute(
            weights, Reading.of(self.dataset, tokenizer, self.spec.spec.engine), documents, tick
        )
        np.savez(data := io.BytesIO(), allow_pickle=False, **results)
        # Two processors may differ in the last digits. The first result stays, so a part is the same whoever writes it.
        storage.write(self._results(index), data.getbuffer(), exclusive=True)
        return self.write_note(self.KIND, index, self.counts(len(documents), len(documents.ids)), {"sums": sums})

    def write(self, index: int) -> Counts:
        """A part's other files are linked, unless its documents are split or its columns are too large for one."""
        part, rows = self.dataset.parts[index], max(COLUMN_SIZE // (4 * self.spec.width), 1)
        if part.documents <= rows and self.spec.settings.get("overlong") != "split":
            columns = Documents.concat(list(self._attached(index, read_part(part)))).columns
            assert columns is not None
            return self.carry(index, columns={name: columns[name] for name in self.added_columns()})
        batches = self._attached(index, read_part(part, schema=self.schema, sources=True))
        batch, number, counts = next(batches, None), 0, Counts()
        while batch is not None:
            with PartWriter(self.folder, index, number) as writer:
                room = rows
                while batch is not None and room:
                    taken = min(room, len(batch))
                    writer.add(batch.slice(0, taken))
                    batch = batch.slice(taken, len(batch)) if taken < len(batch) else next(batches, None)
                    room -= taken
                marker = writer.commit(engine=self.dataset.manifest["engine"], last=batch is None)
            number, counts = number + 1, counts + self.counts(marker.documents, marker.tokens)
        return counts

    def sums(self) -> Counter[str]:
        totals: Counter[str] = Counter()
        for note in self.folder.read_notes(self.KIND, int(self._task_ends[-1])):
            totals.update(note["sums"] if note else {})
        return totals

    def _describe_step(self, totals: Totals) -> Json:
        facts = super()._describe_step(totals)
        step = facts["steps"][-1]
        step["model"] = storage.redact(self.spec.spec.model)
        if not self.spec.from_files:
            return facts
        # The tokenized files are about to go, so what they left out is recorded here.
        step["inputs"], tokenized, files = [], self.dataset.manifest, self._store_pieces()
        if tokenized["rejected"]:
            storage.link(storage.join(self.spec.sources[0], layout.REJECTED), self.folder.path(layout.REJECTED))
            files[layout.REJECTED] = tokenized["files"][layout.REJECTED]
        own = {"documents", "tokens", "learned", "column_bytes"}
        names = [*(name for name in layout.COUNTS if name not in own), "input_bytes", "skipped"]
        return facts | {name: tokenized[name] for name in names} | {"files": files}

    @cached_property
    def _task_tokens(self) -> int:
        """The first run's choice holds for a resume on other hardware."""
        if self.folder.read_note("tasks") is None:
            most = self.spec.task_tokens
            tokens = min(most, max(self.dataset.manifest["tokens"] // SPREAD, min(most // 12, LEAST_TOKENS), 1))
            storage.write(self.folder.work("tasks"), layout.dump({"tokens": tokens}), exclusive=True)
        return int(self.read_note("tasks")["tokens"])

    @cached_property
    def _surcharge(self) -> int:
        """Each document counts as this many more tokens, so that a task of tiny ones has a result of bounded size."""
        return 1 + self._task_tokens * 4 * self.spec.width // COLUMN_SIZE

    @cached_property
    def _task_ends(self) -> NDArray[np.int64]:
        """For each part, the number of tasks up to its end."""
        parts = self.dataset.parts
        loads = np.diff(parts.token_ends + parts.document_ends * self._surcharge, prepend=0)
        return np.cumsum(-(-loads // self._task_tokens), dtype=np.int64)

    def _tasks(self, part: int) -> range:
        return range(self._task_ends[part - 1] if part else 0, self._task_ends[part])

    def _edges(self, part: int, offsets: NDArray[np.uint64]) -> list[int]:
        """The first document of each of a part's tasks, and the part's end."""
        loads = offsets.astype(np.int64) + np.arange(len(offsets)) * self._surcharge
        edges: list[int] = loads.searchsorted(np.linspace(0, loads[-1], len(self._tasks(part)) + 1)).tolist()
        return edges

    def _documents(self, index: int) -> Documents:
        part, within = locate(self._task_ends, index)
        documents = read_part(self.dataset.parts[part])
        return documents.slice(*self._edges(part, documents.offsets)[within : within + 2])

    def _attached(self, part: int, documents: Documents) -> Iterator[Documents]:
        edges = self._edges(part, documents.offsets)
        for index, start, stop in zip(self._tasks(part), edges, edges[1:], strict=False):
            self.context.tick()
            if start < stop:
                results = np.load(io.BytesIO(storage.read(self._results(index))))
                yield self.attach(documents.slice(start, stop), dict(results))

    def _results(self, index: int) -> str:
        return self.folder.work(f"{note_name(self.KIND, index)}-of-{self._task_tokens}.npz")
