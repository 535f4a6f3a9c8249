"""The step that writes a dataset in the layout that a trainer reads, shuffled, split and packed as asked.

weigh    with a split or kept columns: how much each part of the dataset gives to each split
shuffle  with a seed: deal the documents into buckets by their random keys
write    put each stretch of documents in its place in the export's files
join     give each part of the export its headers and indexes, and let its files appear
"""

from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from tokenmill import layout, storage
from tokenmill.errors import DatasetError, StorageError
from tokenmill.jobs import ExportSpec
from tokenmill.layout import Json
from tokenmill_worker.exporters import Written
from tokenmill_worker.steps import Context, Counts, Phase
from tokenmill_worker.steps.export import joining, weighing, writing
from tokenmill_worker.steps.export.job import Export
from tokenmill_worker.store.export import splits, stem
from tokenmill_worker.store.folder import note_name

_TASKS = {"weigh": weighing.weigh, "shuffle": weighing.deal, "write": writing.write, "join": joining.join}


def advance(spec: ExportSpec, finished: Phase | None, context: Context) -> Phase | Json:
    """The result is `export.json`, and under "settings" the lines that its trainer needs."""
    export = Export(spec, context.tick, finished.key if finished else None)
    folder = export.folder
    record = folder.check_owner() if finished else export.claim()
    if record["finished"] and not folder.has(record["parts"]):
        folder.clear_work()
        folder.write_record(record := export.record() | {name: record[name] for name in ("planned", "run")})
    if not record["finished"]:
        phase = next((phase for phase in _phases(export) if len(phase.done) < phase.tasks), None)
        # Another run of this export may have finished meanwhile, and cleared the work folder.
        if not (record := folder.check_owner())["finished"]:
            if phase and finished and list(_TASKS).index(phase.name) <= list(_TASKS).index(finished.name):
                raise folder.lacks("files that were written")
            if phase:
                context.expect(phase.tasks - len(phase.done))
                return phase
            folder.write_record(record := _finished(export, record))
    folder.clear_work()
    return record | {"settings": _settings(export, record)}


def run(spec: ExportSpec, phase: Phase, index: int, context: Context) -> Counts:
    export = Export(spec, context.tick, phase.key)
    counts = Counts()
    try:
        if not export.folder.check_owner()["finished"]:
            counts = _TASKS[phase.name](export, index, context.tick)
    except (StorageError, DatasetError):
        if not export.is_over():
            raise
    if export.is_over():
        # This worker was late, and nobody else will clear what it wrote.
        export.folder.clear_work()
        export.folder.check_owner()
    return counts


def _phases(export: Export) -> Iterator[Phase]:
    """Each phase in turn. One is planned only when those before it are done."""
    folder, manifest = export.folder, export.dataset.manifest
    phase = Phase(name="", key=folder.plan, tasks=0, size=manifest["tokens"] * export.dtype.itemsize)

    def noted(name: str, tasks: int, notes: Iterable[Json | None]) -> Phase:
        done = {index: Counts(*note["counts"]) for index, note in enumerate(notes) if note}
        return replace(phase, name=name, tasks=tasks, done=list(done), totals=sum(done.values(), Counts()))

    if export.is_weighed and not folder.read_note(weighing.BLOCKS):
        parts = len(export.dataset.parts)
        yield noted("weigh", parts, folder.read_notes("weigh", parts))
        weighing.gather(export)
    if export.spec.shuffle is not None:
        done, sizes = export.shuffle.buckets.survey()
        totals = export.counts(*sizes.sum(axis=0)[:2].tolist())
        yield replace(phase, name="shuffle", tasks=export.shuffle.buckets.files, done=done, totals=totals)
        folder.write_note(weighing.BUCKETS, {"sizes": sizes.tolist()})
    # From here on the record answers for files of these names.
    planned = {group.split: group.parts for group in export.groups}
    if "planned" not in (record := folder.check_owner()):
        folder.write_record(record | {"planned": planned})
    joins = len(export.groups)
    notes = (note if note and folder.has(note["parts"]) else None for note in folder.read_notes("join", joins))
    joined = noted("join", joins, notes)
    for index in set(range(joins)) - set(joined.done):
        joining.void_if_used_up(export, index)
    yield noted("write", len(export.writes), folder.read_notes("write", len(export.writes)))
    yield joined


def _finished(export: Export, record: Json) -> Json:
    notes = (export.read_note(note_name("join", index)) for index in range(len(export.groups)))
    parts = [part for note in notes for part in note["parts"]]
    checksums = {name: stretches for part in parts for name, stretches in part.pop("checksums").items()}
    return {
        "format": layout.FORMAT,
        **record,
        "finished": True,
        **{name: sum(part[name] for part in parts) for name in ("documents", "rows", "tokens")},
        "columns_left_out": [] if export.exporter.keeps_columns else export.dataset.manifest["kept"],
        "parts": parts,
        "checksums": checksums,
    }


def _settings(export: Export, record: Json) -> list[str]:
    out = export.spec.out
    parts: dict[str, dict[str, int]] = {}
    for part in record["parts"]:
        parts.setdefault(part["split"], {})[storage.join(out, part["name"])] = part["tokens"]
    stems = {split: storage.join(out, stem(record, split)) for split in splits(record)}
    return list(export.exporter.settings(Written(record, parts, stems, export.dataset.manifest)))
