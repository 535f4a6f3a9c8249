"""What the steps share that turn datasets into a dataset: the plan, the parts that come along, and the manifest."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from tokenmill import layout, storage
from tokenmill.dataset import Dataset, Part
from tokenmill.dataset.examples import EXAMPLES, even_places, spread
from tokenmill.errors import DatasetError, UsageError
from tokenmill.layout import Json
from tokenmill.wording import option
from tokenmill_worker.documents import Documents
from tokenmill_worker.steps import Counts, Needs, Phase
from tokenmill_worker.steps.base import FolderStep
from tokenmill_worker.store.dataset import DatasetFolder
from tokenmill_worker.store.manifest import Totals, write_manifest
from tokenmill_worker.store.pages import Pager
from tokenmill_worker.store.parts import PartWriter
from tokenmill_worker.store.plans import Draft
from tokenmill_worker.store.reading import read_part

if TYPE_CHECKING:
    import pyarrow

EXAMPLE_CHARACTERS = 4000
# The tokens that are copied at once, and the documents whose removals are written at once.
BATCH_TOKENS = 1 << 20
BATCH_DOCUMENTS = 1 << 17


@dataclass(frozen=True, slots=True)
class Removal:
    """Documents of one part that go for one reason. The other members have an item for each."""

    reason: str
    # Sorted places in the part.
    indices: NDArray[np.integer]
    similarities: NDArray[Any] | None = None
    # Where each match came from: anything that Arrow makes an array of.
    match_files: Any = None
    match_lines: Any = None
    # The text of the match of the nth of these documents. It is asked only for the examples.
    match_text: Callable[[int], str] | None = None

    def examples(self, part: Part) -> list[int]:
        """Which of these documents keep their texts: the first few, and a few from all over the part."""
        places = even_places(len(self.indices))
        # Copies have one match, or one length. So documents that differ in it are no copies.
        kinds = part.lengths[self.indices] if self.match_lines is None else np.asarray(self.match_lines)
        chosen = spread(places, EXAMPLES, kinds)
        chosen += spread(places, EXAMPLES - len(chosen))
        return sorted({*range(min(len(places), EXAMPLES)), *chosen})


class DerivedStep(FolderStep):
    """A subclass gives its `phases`, the last of which is usually `writing`, and a method for each."""

    folder: DatasetFolder

    def claim(self) -> str:
        spec = self.spec
        for stored in (each for dataset in self.inputs() for each in dataset.stored):
            if storage.same_place(stored.folder, spec.out):
                raise UsageError(
                    f"{storage.redact(spec.out)} is an input, and a dataset never changes. Use another {option('out')}."
                )
        if not len(self.dataset):
            raise DatasetError(f"{self.dataset.name} has no documents.")
        datasets = [each.id for each in self.inputs()]
        options = {"step": self.name, "datasets": datasets, **spec.plan_options(), **self.options()}
        with Pager() as shards:
            for _ in range(self.shards()):
                shards.add({"slices": []})
            fingerprint = self.dataset.manifest["fingerprint"]
            self.claim_folder(
                Draft(options=options, fingerprint=fingerprint, run=spec.run, size=self.size, shards=shards)
            )
        self.store_pieces()
        return self.folder.plan

    def claim_folder(self, draft: Draft) -> layout.Plan:
        """A finished dataset that has lost a part, or its examples, is unfinished again."""
        self.folder, plan = draft.claim(self.spec.out, overwrite=self.spec.overwrite, tick=self.context.tick)
        if manifest := self.result():
            examples = (self.folder.path(path) for path in manifest["files"] if path.endswith(layout.EXAMPLES))
            if sum(1 for _ in self.folder.done_shards()) < draft.shards.count or not all(map(storage.exists, examples)):
                self.folder.reopen()
        return plan

    def open(self) -> None:
        self.folder = DatasetFolder(self.spec.out, self.plan, self.context.tick)
        if self.folder.read_plan().options["datasets"] != [each.id for each in self.inputs()]:
            names = ", ".join(each.name for each in self.inputs())
            raise DatasetError(f"{names} changed while this job ran. Run it again with {option('overwrite', True)}.")

    @property
    def name(self) -> str:
        """What plans, manifests and messages call the step."""
        return str(self.spec.kind)

    @cached_property
    def dataset(self) -> Dataset:
        """The sources, read as one."""
        return self.open_dataset(self.spec.sources)

    @property
    def size(self) -> int:
        return self.counts(0, self.dataset.manifest["tokens"]).size

    def options(self) -> Json:
        """What changes the result besides the inputs and the spec's values, such as a model's fingerprint.

        It raises for options that cannot work. Only `claim` calls it, so it has the job's model.
        """
        return {}

    def inputs(self) -> list[Dataset]:
        """Every dataset that the step reads."""
        return [self.dataset]

    def shards(self) -> int:
        """How many parts the step writes, those without documents included."""
        return len(self.dataset.parts)

    def added_columns(self) -> "Mapping[str, tuple[pyarrow.DataType, Json]]":
        """Each new column's type, and what two datasets must agree on to share it, such as the weights behind it."""
        return {}

    def report(self) -> Json:
        """What the manifest says of this step, besides its options and totals."""
        return {}

    @property
    def schema(self) -> "pyarrow.Schema | None":
        """That of the input's columns, if it has any."""
        return self.dataset.stored_schema if self.dataset.manifest["kept"] else None

    def counts(self, documents: int, tokens: int) -> Counts:
        return Counts(tokens * self._width, documents, tokens)

    def writing(self, name: str = "write", shards: range | None = None, *, needs: Needs = "nothing") -> Phase:
        """A phase whose task `i` writes the part of `shards[i]`. By default there is one for each shard."""
        shards = range(self.shards()) if shards is None else shards
        found = (parts for parts in self.folder.done_shards() if parts[0].shard in shards)
        done = {parts[0].shard - shards.start: parts for parts in found}
        totals = sum((self._counts_of(part) for parts in done.values() for part in parts), Counts())
        return self.phase(name, len(shards), done, totals, needs=needs)

    def carry(
        self, index: int, removals: Iterable[Removal] = (), columns: "Mapping[str, pyarrow.Array] | None" = None
    ) -> Counts:
        """Write the dataset's part `index` as shard `index`, less the removals, and with the added columns."""
        part = self.dataset.parts[index]
        part.checked = True
        removals = [removal for removal in removals if len(removal.indices)]
        stays = np.ones(part.documents, np.bool_)
        for removal in removals:
            stays[removal.indices] = False
        with PartWriter(self.folder, index, 0) as writer:
            if removals:
                writer.remove(self.describe_removed(part, removals))
                documents = read_part(part, schema=self.schema, sources=True).with_columns(columns)
                self.write_documents(writer, documents, np.flatnonzero(stays))
            elif columns or (self.schema and part.stored.schema != self.schema):
                empty = Documents(np.empty(0), part.offsets, columns=self.schema and part.read_columns(self.schema))
                writer.link(part, empty.with_columns(columns).columns)
            else:
                writer.link(part)
            return self.commit(writer)

    def write_documents(self, writer: PartWriter, documents: Documents, chosen: NDArray[np.intp]) -> None:
        """The chosen documents in that order, a batch at a time."""
        batches = documents.lengths[chosen].cumsum() // BATCH_TOKENS
        for indices in np.split(chosen, np.flatnonzero(np.diff(batches)) + 1) if len(chosen) else ():
            self.context.tick()
            writer.add(documents.take(indices))

    def commit(self, writer: PartWriter) -> Counts:
        return self._counts_of(writer.commit(engine=self.dataset.manifest["engine"]))

    def describe_removed(self, part: Part, removals: list[Removal]) -> "Iterator[pyarrow.Table]":
        """The rows of a part's `.removed.parquet`, in the order of its documents and a batch at a time."""
        import pyarrow as pa

        def own_text(index: int) -> str:
            stored = part.stored_text(index)
            return self.dataset.spell(part.document(index)) if stored is None else stored

        examples = {id(removal): removal.examples(part) for removal in removals}

        def texts(text: Callable[[int], str] | None, removal: Removal, start: int, stop: int) -> "pa.Array":
            shown = [at for at in examples[id(removal)] if start <= at < stop] if text else []
            found = pa.array([text(at)[:EXAMPLE_CHARACTERS] for at in shown if text], pa.string())
            numbers = np.full(stop - start, -1)
            numbers[np.array(shown, np.intp) - start] = range(len(shown))
            return found.take(pa.array(numbers, mask=numbers < 0))

        def rows(removal: Removal, start: int, stop: int) -> "pa.Table":
            indices, count = removal.indices[start:stop], stop - start
            files, lines = part.sources(indices).T
            matches = {
                "match_file": removal.match_files,
                "match_line": removal.match_lines,
                "similarity": removal.similarities,
            }
            columns = {
                "file": pa.array(part.files).take(files),
                "line": lines,
                "tokens": part.offsets[indices + 1] - part.offsets[indices],
                "reason": pa.repeat(removal.reason, count),
                **{name: pa.nulls(count) if each is None else each[start:stop] for name, each in matches.items()},
                "text": texts(lambda at: own_text(int(removal.indices[at])), removal, start, stop),
                "match_text": texts(removal.match_text, removal, start, stop),
            }
            return pa.table(columns).cast(pa.schema(layout.REMOVED_COLUMNS)).append_column("index", [indices])

        for first in range(0, part.documents, BATCH_DOCUMENTS):
            self.context.tick()
            spans = [each.indices.searchsorted([first, first + BATCH_DOCUMENTS]).tolist() for each in removals]
            if tables := [rows(each, *span) for each, span in zip(removals, spans, strict=True) if span[0] < span[1]]:
                table = pa.concat_tables(tables)
                yield (table.sort_by("index") if len(tables) > 1 else table).drop_columns("index")

    def result(self) -> Json | None:
        self.folder.check_owner()
        manifest = layout.read_manifest(self.spec.out)
        return manifest if manifest and manifest["plan"] == self.folder.plan else None

    def finish(self) -> Json:
        manifest, added = self.dataset.manifest, self.added_columns()
        kept = [*(name for name in manifest["kept"] if name not in added), *added]
        facts = {name: manifest[name] for name in layout.DESCRIPTION} | {
            "has_text": self.dataset.has_text,
            "kept": kept,
            "columns": manifest.get("columns", {}) | {name: origin for name, (_, origin) in added.items() if origin},
            "files": self.store_pieces(),
            "input_bytes": 0,
            "skipped": {"count": 0, "files": []},
        }
        if kept:
            import pyarrow

            from tokenmill.dataset.columns import schema_text

            stored = self.dataset.stored_schema
            types = {name: added[name][0] if name in added else stored.field(name).type for name in kept}
            facts["schema"] = schema_text(pyarrow.schema(types))
        return write_manifest(self.folder, facts, self.describe_step, inputs=self.dataset.stored)

    def describe_step(self, totals: Totals) -> Json:
        """The keys of the manifest that tell how the dataset was made."""
        if not totals.counts["documents"] and not totals.missing:
            self.folder.set_failed(True)
            reasons = "; ".join(f"{reason}: {each['documents']:,}" for reason, each in totals.removed.items())
            raise DatasetError(f"{self.name} would leave no document of {self.dataset.name} ({reasons}).")
        options = self.folder.read_plan().options
        step = {
            "step": self.name,
            "options": {name: value for name, value in options.items() if name not in ("step", "datasets")},
            "plan": self.folder.plan,
            "inputs": [{"folder": storage.redact(each.folder), "plan": each.plan.id} for each in self.dataset.stored],
            **{name: totals.counts[name] for name in ("documents", "tokens")},
            "removed": totals.removed,
            **self.report(),
        }
        return {"steps": [*self.dataset.steps, step]}

    @cached_property
    def _width(self) -> int:
        return int(np.dtype(self.dataset.manifest["dtype"]).itemsize)

    def store_pieces(self) -> Json:
        return self.folder.store_pieces(self.dataset.vocabulary.stored)

    def _counts_of(self, part: layout.Marker) -> Counts:
        """Progress counts what was read, whether it stayed or not."""
        gone = sum(each["tokens"] for each in part.removed.values())
        return Counts((part.tokens + gone) * self._width, part.documents, part.tokens)
