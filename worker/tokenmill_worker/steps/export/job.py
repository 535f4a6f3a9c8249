"""One export: what it is made of, and how it is cut into parts and tasks. Any worker works out the same."""

from dataclasses import asdict, dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING

import numpy as np
from xxhash import xxh3_64_hexdigest

from tokenmill import storage
from tokenmill.errors import DatasetError, LimitError, UsageError
from tokenmill.jobs import ExportSpec
from tokenmill.layout import Json
from tokenmill.wording import option
from tokenmill_worker.exporters import EXPORTERS
from tokenmill_worker.steps import Counts
from tokenmill_worker.steps.base import FolderStep
from tokenmill_worker.steps.export.blocks import BLOCKS, BUCKETS, Blocks, whole_parts
from tokenmill_worker.steps.export.checks import check_export
from tokenmill_worker.steps.export.columns import Columns
from tokenmill_worker.steps.export.delimiter import choose_delimiter
from tokenmill_worker.store import OUTPUT_VERSION
from tokenmill_worker.store.export import TEMPLATE, ExportFolder, splits
from tokenmill_worker.store.order import Order

if TYPE_CHECKING:
    from tokenmill_worker.steps.export.shuffle import Shuffle

MAX_PARTS = 10_000
# The weight of a batch of rows, and so of a Parquet row group and of the window within which rows are packed.
BATCH_WEIGHT = 1 << 20
MIN_PACKED_ROWS = 32
# About what one task writes. Tasks that meet in a block both load it, so this is several blocks of a shuffle.
TASK_WEIGHT = 1 << 24


@dataclass(frozen=True, slots=True)
class Group:
    """What one task joins: a large part, which is written in several pieces, or several small parts."""

    split: str
    # The split has this many parts, and each has `step` positions.
    parts: int
    step: int
    numbers: range
    # The tasks that write it. Each writes `stride` positions of each part.
    writes: range
    stride: int


class Export(FolderStep):
    spec: ExportSpec
    folder: ExportFolder

    def claim(self) -> str:
        def difference(old: Json) -> str:
            names = (name for name, value in self.record().items() if name != "id" and old.get(name, value) != value)
            name = next(names, "run")
            return f"its {'release' if name in ('run', 'finished') else name.replace('_', ' ')} differs"

        self._prepare()
        self._check()
        record = self.folder.claim(self.spec.run, self.record, difference, self.spec.overwrite)
        if record["finished"] and not self.folder.is_whole(record):
            self.folder.clear_work()
            self.folder.write_record(self.record() | {name: record[name] for name in ("planned", "run")})
        return self.folder.plan

    def open(self) -> None:
        self._prepare()
        if self.plan != self.folder.plan:
            raise DatasetError(
                f"{self.dataset.name} changed while it was exported. Export it with {option('overwrite', True)}."
            )

    def _prepare(self) -> None:
        spec = self.spec
        self.dataset = self.open_dataset(spec.source)
        check_export(spec, self.dataset)
        self.exporter = EXPORTERS[spec.format]
        manifest = self.dataset.manifest
        self.dtype = np.dtype(self.exporter.dtype(manifest))
        # Texts in a pack run into each other, unless a token parts them.
        self._place = self.exporter.delimiter or ("after" if spec.pack and not manifest["mask"] else None)
        self.delimiter = choose_delimiter(self.dataset, self._place, spec.eos_token) if self._place else None
        self.columns = Columns(self.dataset, self.exporter, spec)
        # Only a shuffle holds the texts of several parts at once.
        holds_texts = self.columns.has_text and spec.shuffle is not None
        self.is_weighed = bool(self.columns.has_kept or self.columns.has_sources or holds_texts or spec.split)
        self.window = max(BATCH_WEIGHT, MIN_PACKED_ROWS * (spec.pack or 0))
        facts = [OUTPUT_VERSION, self._options(), manifest["tokens"], manifest["documents"]]
        self.folder = ExportFolder(spec.out, xxh3_64_hexdigest(repr(facts).encode()), self.context.tick)

    @property
    def size(self) -> int:
        return self.counts(0, self.dataset.manifest["tokens"]).size

    @property
    def template(self) -> str | None:
        """The chats' template, if it is not the model's own."""
        template: str | None = self.dataset.manifest["vocabulary"].get("chat_template")
        return template

    def record(self) -> Json:
        """`export.json` before the export is finished."""
        delimiter = self.delimiter and self.delimiter.to_json(self.dataset)
        own = {"delimiter": delimiter, "dtype": self.dtype.name, "run": self.spec.run, "finished": False}
        own["chat_template"] = TEMPLATE if self.template else None
        return {"id": self.folder.plan, **self._options(), **own}

    def withdraw(self) -> None:
        """Leave the folder free, for an export that turns out to be impossible before it has written a part."""
        self.folder.check_owner()
        self.folder.clear_work()
        storage.remove(self.folder.path(self.folder.RECORD))

    def counts(self, documents: int, tokens: int) -> Counts:
        return Counts(tokens * self.dtype.itemsize, documents, tokens)

    @cached_property
    def stored(self) -> Blocks:
        rows = self.read_note(BLOCKS)["blocks"] if self.is_weighed else whole_parts(self.dataset)
        read_sides = partial(self.read_note, "weigh") if self.spec.split else None
        return Blocks(self.dataset, self.columns, rows, read_sides, self.folder.tick)

    @cached_property
    def shuffled(self) -> "Shuffle":
        from tokenmill_worker.steps.export.shuffle import Shuffle

        seed, dtype = self.spec.shuffle or 0, self.dataset.manifest["dtype"]
        return Shuffle(self.stored, seed, self.folder, dtype, has_text=self.columns.has_text)

    @cached_property
    def orders(self) -> dict[str, Order]:
        if self.spec.shuffle is None:
            sizes, load = list(self.stored.sizes.swapaxes(0, 1)), self.stored.load_side
        else:
            sizes, load = np.split(self.read_note(BUCKETS)["sizes"], self.shuffled.counts[:1]), self.shuffled.load
        return {split: Order(sizes[side], partial(load, side)) for side, split in enumerate(splits(self._options()))}

    @cached_property
    def groups(self) -> list[Group]:
        groups, first = [], 0
        weight = TASK_WEIGHT if self.spec.shuffle is None else max(TASK_WEIGHT, 4 * self.shuffled.step)
        for split, order in self.orders.items():
            parts = self._count_parts(order.total.weight)
            # Equal parts, since a trainer may fail on a last one that is shorter than a batch.
            step = -(-order.total.weight // parts)
            stride = -(-step // (-(-step // weight) * self.window)) * self.window
            pieces, together = -(-step // stride), max(1, weight // step)
            for number in range(0, parts, together):
                numbers = range(number, min(number + together, parts))
                groups.append(Group(split, parts, step, numbers, range(first, first := first + pieces), stride))
        return groups

    @cached_property
    def writes(self) -> list[Group]:
        """The group of each task that writes."""
        return [group for group in self.groups for _ in group.writes]

    def _count_parts(self, weight: int) -> int:
        size = self.spec.part_size or self.exporter.part_size or 2**63
        limit = min(size // self.dtype.itemsize, self.exporter.max_part_tokens)
        if weight <= limit:
            return 1
        # A document goes to the part where it starts, so a part leaves room for the longest to end.
        parts = -(-weight // max(limit - int(self.dataset.manifest["lengths"]["max"]), limit // 2, 1))
        if parts > MAX_PARTS:
            raise LimitError(
                f"The export would have {parts:,} parts, over the limit of {MAX_PARTS:,}. Raise {option('part_size')}."
            )
        return parts

    def _check(self) -> None:
        spec, manifest = self.spec, self.dataset.manifest
        if spec.eos_token is not None and not self._place:
            raise UsageError(
                f"This {spec.format} export has no delimiter for {option('eos_token')} to choose. "
                "Use `tokenize --append-eos`."
            )
        if self.columns.has_text:
            self.dataset.require_text()
        self._count_parts(manifest["tokens"] + manifest["documents"])

    def _options(self) -> Json:
        options = self.spec.plan_options()
        # The record's own "format" is a version number, and the delimiter says which token `eos_token` named.
        export_format = options.pop("format")
        del options["eos_token"]
        return {
            "dataset": self.dataset.id,
            "export_format": export_format,
            **options,
            "labels": export_format == "parquet" and (self.spec.labels or self.dataset.manifest["mask"]),
            "delimiter": self.delimiter and asdict(self.delimiter),
        }
