"""One export: what it is made of, and how it is cut into parts and tasks. Any worker works out the same."""

import base64
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from functools import partial

import numpy as np
import orjson
import pyarrow as pa
from xxhash import xxh3_64_hexdigest

from tokenmill import storage
from tokenmill.dataset import open_dataset
from tokenmill.errors import DatasetError, LimitError, UsageError
from tokenmill.jobs import ExportSpec
from tokenmill.layout import Json
from tokenmill_worker.exporters import EXPORTERS
from tokenmill_worker.readers.kept import common_schema
from tokenmill_worker.steps.export.delimiter import Delimiter, choose_delimiter
from tokenmill_worker.steps.export.order import Order, Stored
from tokenmill_worker.steps.export.shuffle import Shuffle
from tokenmill_worker.steps.export_folder import ExportFolder, check_format

# Raise this whenever a release changes an export's bytes or its work files, so that a resume never mixes the two.
EXPORT_VERSION = 1
MAX_PARTS = 10_000
MAX_PACK = 1 << 22
# A task writes parts until it has about this many tokens, so that small parts do not load one block many times.
TASK_WEIGHT = 1 << 25


@dataclass(frozen=True, slots=True)
class Task:
    """The parts of a split that hold positions `start` to `stop`. Each part has `step` positions."""

    split: str
    start: int
    stop: int
    step: int
    numbered: bool


class Export:
    def __init__(self, spec: ExportSpec, tick: Callable[[], None]) -> None:
        self.spec, self._tick = spec, tick
        self.dataset = open_dataset(spec.source)
        self.exporter = EXPORTERS[spec.format]
        self.folder = ExportFolder(spec.out)
        self.dtype = np.dtype(self.exporter.dtype(self.dataset.manifest))
        self._check()
        documents = len(self.dataset)
        self._share = min(max(round(documents * spec.split), 1), documents - 1) / documents if spec.split else 0.0
        place = self.exporter.delimiter
        self.delimiter: Delimiter | None = choose_delimiter(self.dataset, place, spec.eos_token) if place else None
        facts = [EXPORT_VERSION, self._options(), self.dataset.manifest["tokens"], documents]
        self.id = xxh3_64_hexdigest(repr(facts).encode())
        self.work = self.folder.work(self.id)

    def record(self) -> Json:
        """`export.json` before the export is finished."""
        delimiter = self.delimiter and self.delimiter.to_json(self.dataset)
        return {"id": self.id, **self._options(), "delimiter": delimiter, "dtype": self.dtype.name, "finished": False}

    def prepare(self) -> None:
        """Weigh the blocks, which for a shuffle means making them, and store what the tasks need to know."""
        if storage.exists(self._index):
            return
        kept = None
        if self.exporter.keeps_columns and self.dataset.manifest["kept"]:
            kept = common_schema(self._kept_schemas())
        stored = Stored(self.dataset, self._share, kept)
        weights = self._shuffle(stored).deal() if self.spec.shuffle is not None else stored.weigh_splits(self._tick)
        schema = kept and base64.b64encode(kept.serialize()).decode()
        storage.write(self._index, orjson.dumps({"weights": weights, "kept": schema}))

    def orders(self) -> dict[str, Order]:
        index = orjson.loads(storage.read(self._index))
        kept = index["kept"] and pa.ipc.read_schema(pa.py_buffer(base64.b64decode(index["kept"])))
        stored = Stored(self.dataset, self._share, kept)
        load = stored.load if self.spec.shuffle is None else self._shuffle(stored).load
        return {split: Order(weights, partial(load, split=split)) for split, weights in index["weights"].items()}

    def tasks(self, orders: dict[str, Order]) -> list[Task]:
        tasks = []
        for split, order in orders.items():
            total = sum(order.weights)
            parts = self._count_parts(total)
            # Equal parts, since a trainer may fail on a last one that is shorter than a batch.
            step = -(-total // parts)
            stride = step * max(1, TASK_WEIGHT // step)
            tasks += [Task(split, at, min(at + stride, total), step, parts > 1) for at in range(0, total, stride)]
        return tasks

    def stem(self, split: str) -> str:
        return f"{split}/{split}" if self.exporter.folder_per_split and self.spec.split else split

    def _count_parts(self, weight: int) -> int:
        size = self.spec.part_size or self.exporter.part_size or 2**63
        limit = min(size // self.dtype.itemsize, self.exporter.max_part_tokens)
        if weight <= limit:
            return 1
        # A document goes to the part where it starts, so a part leaves room for the longest to end.
        return -(-weight // max(limit - int(self.dataset.manifest["lengths"]["max"]), limit // 2, 1))

    def _check(self) -> None:
        spec, manifest = self.spec, self.dataset.manifest
        check_format(spec.format, has_mask=manifest["mask"])
        if spec.pack and self.exporter.delimiter:
            raise UsageError(
                f"A trainer that reads {spec.format} cuts its own samples. Use --pack with parquet or npy."
            )
        if spec.eos_token is not None and not self.exporter.delimiter:
            raise UsageError(f"{spec.format} has no delimiter for --eos-token to choose. Use `tokenize --append-eos`.")
        if not manifest["documents"] or (spec.pack and not manifest["tokens"]):
            raise DatasetError(f"{storage.redact(spec.source)} has no tokens, so there is nothing to export.")
        if spec.split and manifest["documents"] < 2:
            raise DatasetError(f"{storage.redact(spec.source)} has one document, which --split cannot divide.")
        if spec.pack and spec.pack > MAX_PACK:
            raise LimitError(f"--pack {spec.pack:,} is over the limit of {MAX_PACK:,} tokens.")
        if spec.pack and manifest["mask"] and manifest["lengths"]["max"] > spec.pack:
            raise DatasetError(
                f"The longest chat has {manifest['lengths']['max']:,} tokens, and a chat is never cut. "
                f"Raise --pack, or tokenize with --max-length {spec.pack}."
            )
        if (parts := self._count_parts(manifest["tokens"] + manifest["documents"])) > MAX_PARTS:
            raise LimitError(
                f"The export would have {parts:,} parts, over the limit of {MAX_PARTS:,}. Raise --part-size."
            )

    def _options(self) -> Json:
        spec = self.spec
        return {
            "dataset": self.dataset.plan.id,
            "export_format": spec.format,
            "shuffle": spec.shuffle,
            "pack": spec.pack,
            "split": spec.split,
            "part_size": spec.part_size,
            "delimiter": self.delimiter and asdict(self.delimiter),
        }

    def _kept_schemas(self) -> Iterator[pa.Schema]:
        for part in self.dataset.parts:
            self._tick()
            assert part.kept is not None
            yield part.kept.schema

    def _shuffle(self, stored: Stored) -> Shuffle:
        return Shuffle(stored.whole(), self.spec.shuffle or 0, self._share, self.work, self._tick)

    @property
    def _index(self) -> str:
        return storage.join(self.work, "index")
