"""The phase that joins: a part's pieces get their headers and indexes, and its files appear."""

from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from typing import Any

from xxhash import xxh3_64_hexdigest

from tokenmill import storage
from tokenmill.dataset.verify import check_stretches
from tokenmill.errors import DatasetError, NotFoundError
from tokenmill.layout import Json
from tokenmill_worker.exporters import PiecedPart, Sink
from tokenmill_worker.steps import Counts
from tokenmill_worker.steps.export.job import Export, Group
from tokenmill_worker.steps.export.writing import placed_location, saved_location
from tokenmill_worker.store.export import part_name
from tokenmill_worker.store.folder import note_name
from tokenmill_worker.store.streams import Stream


def join(export: Export, index: int) -> Counts:
    group = export.groups[index]
    notes = list(export.folder.map(partial(export.read_note, "write"), group.writes))
    parts = []
    for at, number in enumerate(group.numbers):
        pieces = {task: note["pieces"][at] for task, note in zip(group.writes, notes, strict=True)}
        # A part has no documents if one document spans it.
        if pieces := {task: piece for task, piece in pieces.items() if piece["rows"]}:
            parts.append(_Joining(export, group, number, pieces).run())
    counts = sum((Counts(*note["counts"]) for note in notes), Counts())
    return export.write_note("join", index, counts, {"parts": parts})


def void(export: Export, index: int) -> None:
    """Have a group written again. It has lost a file since it was joined, and its pieces may have been that file."""
    names = [*(note_name("write", task) for task in export.groups[index].writes), note_name("join", index)]
    export.folder.remove(map(export.folder.work, names))


class _Joining:
    def __init__(self, export: Export, group: Group, number: int, pieces: dict[int, Json]) -> None:
        self._export, self._group, self._number, self._pieces = export, group, number, pieces
        self._name = part_name(export.record(), group.split, number, group.parts)
        self._stack = ExitStack()
        self._streams: dict[str, Stream] = {}
        self._headers: dict[str, bytes] = {}

    def run(self) -> Json:
        """Returns the part's entry in `export.json`."""
        export, pieces = self._export, self._pieces.values()
        totals = {name: sum(piece[name] for piece in pieces) for name in ("documents", "rows", "tokens")}
        part = PiecedPart(
            saved=self._saved,
            create=self._create,
            start=self._headers.__setitem__,
            rows=totals["rows"],
            tokens=totals["tokens"],
            dtype=export.dtype,
            manifest=export.dataset.manifest,
            record=export.record(),
        )
        with self._stack:
            export.exporter.join(part)
            stored = {suffix: [stream.finish()] for suffix, stream in self._streams.items()}
            self._check_going()
        for suffix in next(iter(pieces))["placed"]:
            stored[suffix] = self._assemble(suffix)
        checksums = {self._name + suffix: stretches for suffix, stretches in sorted(stored.items())}
        if export.is_over():
            self._take_back(checksums)
        files = {name: sum(each["size"] for each in stretches) for name, stretches in checksums.items()}
        return {"name": self._name, "split": self._group.split, **totals, "files": files, "checksums": checksums}

    def _saved(self, name: str) -> Iterator[Any]:
        for task, piece in self._pieces.items():
            self._export.folder.tick()
            location = saved_location(self._export, self._number, task, name)
            try:
                data = storage.map_file(location)
            except NotFoundError:
                data = b""
            if xxh3_64_hexdigest(data) != piece["saved"][name]["xxh3"]:
                # It was never synced, so a power cut may have taken it.
                storage.remove(self._export.folder.work(note_name("write", task)))
                raise self._export.folder.lacks("files that were written")
            yield data

    def _create(self, suffix: str) -> Sink:
        return self._streams.setdefault(suffix, Stream(self._stack, self._export.folder.path(self._name + suffix)))

    def _assemble(self, suffix: str) -> list[Json]:
        work = placed_location(self._export, self._group, self._number, suffix)
        stretches = [piece["placed"][suffix] for piece in self._pieces.values()]
        if header := self._headers.get(suffix):
            with storage.create_piece(work, 0) as file:
                file.write(header)
            stretches.insert(0, {"size": len(header), "xxh3": xxh3_64_hexdigest(header)})
        self._check_going()
        location = self._export.folder.path(self._name + suffix)
        # One that is there already stays, and it may be a late worker's.
        if storage.exists(location) and check_stretches(location, stretches):
            storage.remove(location)
        storage.assemble(work, location)
        return stretches

    def _check_going(self) -> None:
        if self._export.is_over():
            raise DatasetError("The export is over.")

    def _take_back(self, checksums: dict[str, list[Json]]) -> None:
        """This worker was late, and may have replaced good files. A missing file is noticed, and a wrong one is not."""
        record = self._export.folder.read_record() or {}
        for name in checksums:
            right, location = record.get("checksums", {}).get(name), self._export.folder.path(name)
            if right is None or check_stretches(location, right):
                storage.remove(location)
