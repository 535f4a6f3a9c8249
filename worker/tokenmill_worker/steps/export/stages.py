"""An export's steps. Each task leaves a note of its parts in the work folder, and the last step gathers those."""

from contextlib import suppress

import orjson

from tokenmill import layout, storage
from tokenmill.errors import DatasetError, NotFoundError, StorageError
from tokenmill.jobs import ExportSpec
from tokenmill.layout import Json
from tokenmill_worker.exporters import Written
from tokenmill_worker.steps import Context, Counts, Phase
from tokenmill_worker.steps.export.job import Export
from tokenmill_worker.steps.export.writing import check_owner, count, write_parts


def advance(spec: ExportSpec, finished: Phase | None, context: Context) -> Phase | Json:
    return finish(spec, finished.state, context) if finished else begin(spec, context)


def begin(spec: ExportSpec, context: Context) -> Phase:
    export = Export(spec, context.tick)
    state = {"id": export.id}
    record = export.folder.claim(export.record(), overwrite=spec.overwrite)
    if record["finished"]:
        if export.folder.has(record["parts"]):
            totals = count(export, record["parts"])
            return Phase(name="export", key=export.id, tasks=1, done=[0], size=totals.size, totals=totals, state=state)
        export.folder.write(export.record())
    export.prepare()
    tasks = len(export.tasks(export.orders()))
    context.expect(tasks)
    done = {index: parts for index in range(tasks) if (parts := _done_parts(export, index, context)) is not None}
    manifest = export.dataset.manifest
    added = export.delimiter and export.delimiter.added - export.delimiter.replaces_end
    size = (manifest["tokens"] + (added or 0) * manifest["documents"]) * export.dtype.itemsize
    totals = count(export, [part for parts in done.values() for part in parts])
    return Phase(name="export", key=export.id, tasks=tasks, done=list(done), size=size, totals=totals, state=state)


def run(spec: ExportSpec, phase: Phase, index: int, context: Context) -> Counts:
    export = _reopen(spec, phase.state, context)
    try:
        orders = export.orders()
        task = export.tasks(orders)[index]
        parts = write_parts(export, orders[task.split], task, context.tick)
    except StorageError:
        # Another run of this export may have finished, and cleared the work folder.
        if check_owner(export)["finished"]:
            return Counts()
        raise
    if not check_owner(export)["finished"]:
        storage.write(_note(export, index), orjson.dumps(parts))
    return count(export, parts)


def finish(spec: ExportSpec, state: Json, context: Context) -> Json:
    """Returns `export.json`, and under "settings" the lines that its trainer needs."""
    export = _reopen(spec, state, context)
    record = check_owner(export)
    if not record["finished"]:
        record = _gather(export, context)
    parts: dict[str, dict[str, int]] = {}
    for part in record["parts"]:
        parts.setdefault(part["split"], {})[storage.join(spec.out, part["name"])] = part["tokens"]
    stems = {split: storage.join(spec.out, export.stem(split)) for split in parts}
    settings = list(export.exporter.settings(Written(record, parts, stems, export.dataset.manifest)))
    if check_owner(export) != record:
        export.folder.write(record)
    export.folder.clear_work(export.id)
    return record | {"settings": settings}


def run_whole(spec: ExportSpec, context: Context) -> Json:
    """All steps in this worker, as the end of another job."""
    inner = Context(tick=lambda counts: context.tick())
    work = begin(spec, inner)
    for index in sorted(set(range(work.tasks)) - set(work.done)):
        run(spec, work, index, inner)
    return finish(spec, work.state, inner)


def _reopen(spec: ExportSpec, state: Json, context: Context) -> Export:
    export = Export(spec, context.tick)
    if export.id != state["id"]:
        raise DatasetError(f"{storage.redact(spec.source)} changed while it was exported. Export it with --overwrite.")
    return export


def _gather(export: Export, context: Context) -> Json:
    notes: list[list[Json] | None] = [None]
    with suppress(NotFoundError):
        notes = [_done_parts(export, index, context) for index in range(len(export.tasks(export.orders())))]
    if None in notes:
        if (record := check_owner(export))["finished"]:
            return record
        shown = storage.redact(export.spec.out)
        raise DatasetError(f"{shown} lacks files that were written. Run the same command again to restore them.")
    parts = [part for note in notes for part in note or ()]
    totals = {name: sum(part[name] for part in parts) for name in ("documents", "rows", "tokens", "empty")}
    kept = export.dataset.manifest["kept"]
    return {
        "format": layout.FORMAT,
        **export.record(),
        "finished": True,
        **totals,
        "columns_left_out": [] if export.exporter.keeps_columns else kept,
        "parts": [part for part in parts if part["files"]],
    }


def _done_parts(export: Export, index: int, context: Context) -> list[Json] | None:
    context.tick()
    try:
        parts: list[Json] = orjson.loads(storage.read(_note(export, index)))
    except NotFoundError:
        return None
    return parts if export.folder.has(parts) else None


def _note(export: Export, index: int) -> str:
    return storage.join(export.work, f"task-{index:06}")
