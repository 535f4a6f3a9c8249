"""The step that writes datasets in the layout that a trainer reads, shuffled, split and packed as asked.

weigh    with a split, columns or texts to shuffle: how much each part of the dataset gives to each split
shuffle  with a seed: deal the documents into buckets by their random keys
write    put each stretch of documents in its place in the export's files
join     give each part of the export its headers and indexes, and let its files appear
"""

from collections.abc import Iterator

from xxhash import xxh3_64_hexdigest

from tokenmill import storage
from tokenmill.layout import Json
from tokenmill_worker.exporters import Written
from tokenmill_worker.steps import Counts, Phase
from tokenmill_worker.steps.export import joining, weighing, writing
from tokenmill_worker.steps.export.blocks import BLOCKS, BUCKETS
from tokenmill_worker.steps.export.job import Export
from tokenmill_worker.store.export import TEMPLATE, splits, stem


class ExportStep(Export):
    def phases(self) -> Iterator[Phase]:
        folder = self.folder
        if self.is_weighed and not folder.read_note(BLOCKS):
            yield self.noted("weigh", len(self.dataset.parts))
            weighing.gather(self)
        if self.spec.shuffle is not None:
            done, sizes = self.shuffled.buckets.survey()
            yield self.phase("shuffle", self.shuffled.buckets.files, done, self.counts(*sizes.sum(0)[:2].tolist()))
            folder.write_note(BUCKETS, {"sizes": sizes.tolist()})
        # From here on the record answers for files of these names.
        planned = {group.split: group.parts for group in self.groups}
        if "planned" not in (record := folder.check_owner()):
            folder.write_record(record | {"planned": planned})
        notes = list(folder.read_notes("join", len(self.groups)))
        for index, note in enumerate(notes):
            if note and not folder.has(note["parts"]):
                joining.void(self, index)
                notes[index] = None
        yield self.noted("write", len(self.writes))
        yield self.noted("join", len(self.groups), notes)

    weigh = weighing.weigh
    write = writing.write
    join = joining.join

    def shuffle(self, index: int) -> Counts:
        return self.counts(*self.shuffled.deal(index))

    def finish(self) -> Json:
        parts = [part for index in range(len(self.groups)) for part in self.read_note("join", index)["parts"]]
        checksums = {name: stretches for part in parts for name, stretches in part.pop("checksums").items()}
        if self.template:
            storage.write(self.folder.path(TEMPLATE), data := self.template.encode())
            checksums[TEMPLATE] = [{"size": len(data), "xxh3": xxh3_64_hexdigest(data)}]
        totals = {name: sum(part[name] for part in parts) for name in ("documents", "rows", "tokens")}
        left_out = [] if self.exporter.keeps_columns else self.dataset.manifest["kept"]
        rest = {"columns_left_out": left_out, "parts": parts, "checksums": checksums}
        self.folder.write_record({**self.folder.check_owner(), "finished": True, **totals, **rest})
        return self._with_settings(self.folder.check_owner())

    def result(self) -> Json | None:
        record = self.folder.check_owner()
        return self._with_settings(record) if record["finished"] else None

    def _with_settings(self, record: Json) -> Json:
        """`export.json`, and under "settings" the lines that its trainer needs."""
        out = self.spec.out
        parts: dict[str, dict[str, int]] = {}
        for part in record["parts"]:
            parts.setdefault(part["split"], {})[storage.join(out, part["name"])] = part["tokens"]
        stems = {split: storage.join(out, stem(record, split)) for split in splits(record)}
        template = storage.join(out, TEMPLATE) if self.template else None
        written = Written(record, parts, stems, self.dataset.manifest, template)
        return record | {"settings": list(self.exporter.settings(written))}
