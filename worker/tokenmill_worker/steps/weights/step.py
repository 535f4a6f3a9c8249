"""The base of `score` and `embed`. Its phases are:

tokenize        only for files: they become a dataset in the work folder
divide          each part is checked, and a table says where each task's documents lie in its files
score, embed    many small tasks run the weights, each on its own stretch, and save their results in the work folder
write           each shard's documents are joined with those results
"""

import io
from abc import abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from itertools import count
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from tokenmill import layout, storage
from tokenmill.dataset import Dataset, Part
from tokenmill.errors import DatasetError, IncompatibleWorkerError, InputError, UsageError
from tokenmill.jobs import WeightsDatasetSpec
from tokenmill.layout import Json
from tokenmill.wording import option
from tokenmill_worker.documents import Documents
from tokenmill_worker.steps import Counts, Phase
from tokenmill_worker.steps.derived import DerivedStep
from tokenmill_worker.steps.tokenize import Tokenize, planning
from tokenmill_worker.steps.tokenize.datasets import named_datasets
from tokenmill_worker.steps.weights import files, tasks
from tokenmill_worker.steps.weights.passages import DatasetReader, TextEncoder
from tokenmill_worker.store import stretches
from tokenmill_worker.store.dataset import DatasetFolder
from tokenmill_worker.store.folder import note_name
from tokenmill_worker.store.manifest import Totals
from tokenmill_worker.store.parts import PartWriter
from tokenmill_worker.store.reading import read_part
from tokenmill_worker.tokenizer import ModelTokenizer

if TYPE_CHECKING:
    from tokenmill_worker.llama.packs import Tick
    from tokenmill_worker.llama.weights import Weights

Arrays = dict[str, NDArray[Any]]

# The counts of a manifest that the parts which are written here give. The others tell of reading the files.
_OWN_COUNTS = ("documents", "tokens", "learned", "column_bytes")


class WeightsStep(DerivedStep):
    """A subclass has a method called `NAME`, which calls `run_weights`."""

    NAME: ClassVar[str]
    spec: WeightsDatasetSpec

    @abstractmethod
    def settle(self, weights: "Weights", tokenizer: ModelTokenizer) -> tuple[Json, int]:
        """The step's own `settings`, and the `width` of its results. It raises if the model cannot do the job."""

    @abstractmethod
    def compute(self, weights: "Weights", documents: Documents, tick: "Tick") -> tuple[Arrays, Json]:
        """One task's results, and some numbers for `sums`."""

    @abstractmethod
    def attach(self, documents: Documents, results: Arrays) -> Documents:
        """One task's documents with their new columns."""

    @property
    def cuts_documents(self) -> bool:
        """Whether `attach` may give other documents than it was given."""
        return False

    @property
    def name(self) -> str:
        return self.NAME

    @property
    def settings(self) -> Json:
        """What the values depend on, such as the identity of the weights. The plan and each new column record it."""
        settings: Json = self.learnt["settings"]
        return settings

    @property
    def width(self) -> int:
        """The numbers in a document's result."""
        return int(self.learnt["width"])

    @property
    def from_files(self) -> bool:
        return bool(self.learnt["from_files"])

    @cached_property
    def dataset(self) -> Dataset:
        return self.open_dataset(self._tokenized if self.from_files else self.spec.inputs)

    @cached_property
    def tokenizer(self) -> ModelTokenizer:
        return self.context.tokenizer.overridden(self.spec.overrides)

    @cached_property
    def reader(self) -> DatasetReader:
        return DatasetReader(self.dataset, TextEncoder(self.tokenizer, self.spec.engine))

    @property
    def size(self) -> int:
        # Once the job is finished, its tokenized files are gone.
        manifest = (self.from_files and self.result()) or self.dataset.manifest
        return int(manifest["tokens"]) * np.dtype(manifest["dtype"]).itemsize

    # Beginning

    def claim(self) -> str:
        """Whatever the model cannot do is refused now, before any file is read."""
        spec = self.spec
        spec.check()
        weights = self.context.weights
        weights.file.refuse_reranker()
        self.tokenizer.refuse_flaw()
        settings, width = self.settle(weights, self.tokenizer)
        self.learnt = {
            "settings": {"weights": weights.identity, "context": weights.file.context(spec.context), **settings},
            "fingerprint": self.tokenizer.fingerprint,
            "width": width,
            "usual_tokens": tasks.usual_tokens(weights.file.parameters, on_gpu=weights.on_gpu),
            "from_files": not named_datasets(spec, spec.out),
        }
        if self.from_files:
            return self._claim_for_files()
        files.refuse_file_options(files.tokenizing_spec(spec))
        self.check_dataset()
        return super().claim()

    def open(self) -> None:
        if self.from_files:
            self.folder = DatasetFolder(self.spec.out, self.plan, self.context.tick)
        else:
            super().open()

    def options(self) -> Json:
        return {"tokenizer": self.learnt["fingerprint"], **self.settings}

    def check_dataset(self) -> None:
        """Raise if the model cannot read the input datasets, or if a column of theirs is in the way."""
        if not self.reader.is_own:
            if self.dataset.manifest["mask"]:
                raise DatasetError(
                    f"{self.dataset.name} holds chats in another vocabulary than the model's, and their template and "
                    f"masks do not carry over. Give `tokenmill {self.NAME}` the chats' files, with "
                    f"{option('chat', True)}."
                )
            self.dataset.require_text()
        self.check_columns(self.columns_to_keep())

    def columns_to_keep(self) -> Iterable[str]:
        """The dataset's columns that no new one may replace."""
        return list(self.dataset.manifest["kept"])

    def check_columns(self, kept: Iterable[str]) -> None:
        # SQL does not tell names apart by their case.
        added = {name.lower() for name in self.added_columns()}
        for name in kept:
            if name.lower() in added:
                raise UsageError(
                    f'The documents have a column "{name}" already, which {self.NAME} would replace. '
                    f"{self.advice_for_column(name)}"
                )

    def advice_for_column(self, name: str) -> str:
        return f"Give the new one another name with {option('column')}."

    def _claim_for_files(self) -> str:
        """The job's one plan has the files, how they are tokenized, and the weights."""
        self.check_columns(self.spec.keep)
        tokenizing = files.tokenizing_spec(self.spec)
        with planning.drafted(tokenizing, self.context) as drafted:
            options = {"step": self.NAME, **drafted.plan.options, **self.spec.plan_options(), **self.options()}
            # The settings say only what becomes of a document that is too long for the context.
            options["overlong"] = self.spec.overlong
            plan = self.claim_folder(replace(drafted.plan, options=options))
            if not self.result():
                draft = replace(drafted.plan, date=plan.date)
                folder, inner = draft.claim(self._tokenized, overwrite=False, tick=self.context.tick)
                self._tokenizing_phase, learnt = planning.begin(tokenizing, drafted, folder, inner)
                self.learnt["tokenizing"] = {"plan": inner.id, "learnt": learnt}
        return plan.id

    # The phases

    def phases(self) -> Iterator[Phase]:
        if self.from_files:
            if not self.passed:
                yield self._tokenizing_phase
            self._finish_tokenizing()
        yield self.noted("divide", len(self.dataset.parts))
        yield self.noted(self.NAME, len(self._tasks), needs="weights")
        yield self.writing()

    def shards(self) -> int:
        """With files, the shards are those of tokenizing, since the plan is made before their parts are known."""
        return layout.count_rows(self.dataset.stored[0].plan.shards) if self.from_files else super().shards()

    def tokenize(self, index: int) -> Counts:
        try:
            return self._tokenizing().run_task("tokenize", index)
        except InputError:
            self.folder.set_failed(True)
            raise

    def divide(self, number: int) -> Counts:
        part = self.dataset.parts[number]
        part.checked = True
        table = stretches.divide(part, self._tasks.edges(number, part.offsets))
        if layout.SPLIT_KEYS in part.marker.files:
            # No task reads them, but the output will share them.
            part.read_whole(layout.SPLIT_KEYS)
        storage.write(self._table(number), table.tobytes())
        return self.write_note("divide", number, self.counts(part.documents, part.token_count))

    def run_weights(self, index: int) -> Counts:
        weights = self.context.weights
        if weights.identity != self.settings["weights"] or self.tokenizer.fingerprint != self.learnt["fingerprint"]:
            raise IncompatibleWorkerError(
                f"{weights.file.name} is not the model that this job began with. "
                f"Put that file back to resume, or give {option('overwrite', True)} to start again with this one."
            )
        number, place = self._tasks.locate(index)
        row = storage.read_range(self._table(number), place * stretches.ROW.itemsize, stretches.ROW.itemsize)
        documents = stretches.read_stretch(self.dataset.parts[number], np.frombuffer(row, stretches.ROW)[0])
        tokens_run = 0

        def tick(tokens: int) -> None:
            nonlocal tokens_run
            tokens_run = min(tokens_run + tokens, len(documents.ids))
            self.context.tick(self.counts(0, tokens_run))

        sums: Json = {}
        # A long document leaves the next tasks with none.
        if len(documents):
            results, sums = self.compute(weights, documents, tick)
            np.savez(data := io.BytesIO(), allow_pickle=False, **results)
            # Processors differ in the last digits. The first result stays, so a part is the same whoever writes it.
            storage.write(self._results(index), data.getbuffer(), exclusive=True)
        return self.write_note(self.NAME, index, self.counts(len(documents), len(documents.ids)), {"sums": sums})

    def write(self, shard: int) -> Counts:
        """A part that keeps its documents shares its other files with the input."""
        outputs = (output for part in self._parts_of(shard) for output in self._outputs(part))
        output, counts = next(outputs, None), Counts()
        for number in count():
            with PartWriter(self.folder, shard, number) as writer:
                if output:
                    part, documents = output
                    if len(documents) == part.documents and not self.cuts_documents:
                        writer.link(part, documents.columns)
                    else:
                        writer.add(documents)
                output = next(outputs, None)
                marker = writer.commit(engine=self.dataset.manifest["engine"], last=output is None)
            counts += self.counts(marker.documents, marker.tokens)
            if marker.last:
                break
        return counts

    def _tokenizing(self) -> Tokenize:
        if (begun := self.learnt.get("tokenizing")) is None:
            # The job was finished when this run began, and no longer is.
            raise self.folder.lacks("files that were written")
        spec = files.tokenizing_spec(self.spec)
        return Tokenize(spec, self.context, begun["plan"], begun["learnt"], passed=["tokenize"])

    def _finish_tokenizing(self) -> None:
        try:
            if layout.read_manifest(self._tokenized) is None:
                self._tokenizing().finish()
            # Only now are the columns known, if all fields are kept.
            self.check_columns(self.columns_to_keep())
            if not len(self.dataset):
                raise InputError(f"The files have no documents, so there is nothing to {self.NAME}.")
        except (InputError, UsageError):
            self.folder.set_failed(True)
            raise

    @property
    def _tokenized(self) -> str:
        return self.folder.work("tokenized")

    @cached_property
    def _tasks(self) -> tasks.Tasks:
        """The first run's choice of their size holds for a resume on other hardware."""
        if self.folder.read_note("tasks") is None:
            tokens = tasks.choose_tokens(self.learnt["usual_tokens"], self.dataset.manifest["tokens"])
            storage.write(self.folder.work("tasks"), layout.dump({"tokens": tokens}), exclusive=True)
        return tasks.Tasks(self.dataset, self.read_note("tasks")["tokens"], self.width)

    def _table(self, part: int) -> str:
        return self.folder.work(f"{note_name('divide', part)}.stretches")

    def _results(self, task: int) -> str:
        return self.folder.work(f"{note_name(self.NAME, task)}-of-{self._tasks.tokens}.npz")

    def _parts_of(self, shard: int) -> list[int]:
        """The parts of the input that go into a shard of the output."""
        if not self.from_files:
            return [shard]
        return np.flatnonzero(self.dataset.parts.shards == shard).tolist()

    def _outputs(self, number: int) -> Iterator[tuple[Part, Documents]]:
        """A part's documents with their new columns, in batches whose columns are small enough for one part."""
        part, most = self.dataset.parts[number], self._tasks.most_documents
        if self.cuts_documents or part.documents > most:
            documents = read_part(part, schema=self.schema, sources=True)
        else:
            # Its other files will be shared, so only its columns are read.
            part.checked = True
            columns = self.schema and part.read_columns(self.schema)
            documents = Documents(np.empty(0), np.zeros(part.documents + 1, np.uint64), columns=columns)
        spans = np.frombuffer(storage.read(self._table(number)), stretches.ROW)[["start", "stop"]].tolist()
        held: list[Documents] = []
        for task, (start, stop) in zip(self._tasks.of_part(number), spans, strict=True):
            self.context.tick()
            if start < stop:
                results = np.load(io.BytesIO(storage.read(self._results(task))))
                held.append(self.attach(documents.slice(start, stop), dict(results)))
            while sum(map(len, held)) > most:
                joined = Documents.concat(held)
                yield part, joined.slice(0, most)
                held = [joined.slice(most, len(joined))]
        yield part, Documents.concat(held)

    # Finishing

    def sums(self) -> Counter[str]:
        """The numbers that `compute` gave, over all tasks."""
        totals: Counter[str] = Counter()
        for note in self.folder.read_notes(self.NAME, len(self._tasks)):
            totals.update(note["sums"] if note else {})
        return totals

    def describe_step(self, totals: Totals) -> Json:
        facts = super().describe_step(totals)
        step = facts["steps"][-1]
        step["model"] = storage.redact(self.spec.model)
        # The options for reading files are in the record of tokenizing.
        step["options"] = self.options() | {"column": self.spec.column}
        if self.cuts_documents:
            step["options"]["split_keys"] = True
        if self.from_files:
            step["inputs"] = []
            facts |= self._facts_of_files()
        return facts

    def _facts_of_files(self) -> Mapping[str, Any]:
        """The tokenized dataset is about to go, so what it left out of the files is recorded here."""
        tokenized, stored = self.dataset.manifest, self.store_pieces()
        if tokenized["rejected"]:
            storage.link(storage.join(self._tokenized, layout.REJECTED), self.folder.path(layout.REJECTED))
            stored[layout.REJECTED] = tokenized["files"][layout.REJECTED]
        names = [*(name for name in layout.COUNTS if name not in _OWN_COUNTS), "input_bytes", "skipped"]
        return {name: tokenized[name] for name in names} | {"files": stored}
