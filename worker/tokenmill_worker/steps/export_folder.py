"""An export's folder. `export.json` says which export owns it, and whether that is finished."""

import re
from dataclasses import dataclass

from tokenmill import layout, storage
from tokenmill.errors import DatasetError, UsageError
from tokenmill.layout import Json
from tokenmill_worker.exporters import EXPORTERS

SPLITS = ("train", "validation")


@dataclass(frozen=True, slots=True)
class ExportFolder:
    location: str

    def read(self) -> Json | None:
        return layout.read_export(self.location)

    def write(self, record: Json, *, exclusive: bool = False) -> bool:
        return storage.write(storage.join(self.location, layout.EXPORT), layout.dump(record), exclusive=exclusive)

    def work(self, export_id: str) -> str:
        """Holds what lets an export resume, until it is finished."""
        return storage.join(self.location, f".export-{export_id}")

    def claim(self, record: Json, *, overwrite: bool) -> Json:
        """Give the folder to this export. Returns the record that it then has."""
        old = self.read()
        if old and old["id"] == record["id"]:
            return old
        shown = storage.redact(self.location)
        if old and not overwrite:
            name = next((name for name in record if name != "id" and old.get(name) != record[name]), "release")
            raise DatasetError(
                f"{shown} holds another export: its {name.replace('_', ' ')} differs. "
                "Use another --out, or give --overwrite."
            )
        foreign = set(self._files(record["export_format"])) - set(self._files(old["export_format"]) if old else ())
        if not foreign:
            if old:
                self.remove(old)
            if self.write(record, exclusive=True):
                return record
        if self.read() == old:
            taken = storage.redact(min(foreign, default=storage.join(self.location, layout.EXPORT)))
            raise DatasetError(f"{taken} was not written by tokenmill. Move it away, or use another --out.")
        # Another run got there first.
        return self.claim(record, overwrite=overwrite)

    def remove(self, record: Json) -> None:
        self.write(record | {"finished": False})
        self.clear_work(record["id"])
        for location in self._files(record["export_format"]):
            storage.remove(location)
        storage.remove(storage.join(self.location, layout.EXPORT))

    def clear_work(self, export_id: str) -> None:
        work = self.work(export_id)
        for entry in storage.walk(work):
            storage.remove(entry.location)
        for folder in (work, self.location, *(storage.join(self.location, split) for split in SPLITS)):
            storage.clear_temporary(folder)
        storage.remove_empty_folders(work)

    def has(self, parts: list[Json]) -> bool:
        """Whether these parts' files are all there, with the sizes that they were written with."""
        files = ((storage.join(self.location, name), size) for part in parts for name, size in part["files"].items())
        return all(storage.exists(location) and storage.stat(location).size == size for location, size in files)

    def _files(self, export_format: str) -> list[str]:
        """The files that have the names of this format's."""
        exporter = EXPORTERS[export_format]
        name = re.compile(rf"({'|'.join(SPLITS)})(-\d{{5}})?({'|'.join(map(re.escape, exporter.suffixes))})")
        folders = {storage.join(self.location, split) for split in SPLITS if exporter.folder_per_split}

        def skip(location: str, is_folder: bool) -> bool:
            return location not in folders if is_folder else not name.fullmatch(storage.name(location))

        return [entry.location for entry in storage.walk(self.location, skip=skip)]


def remove_exports(out: str, plan: str) -> None:
    """Remove what `tokenize --format` exported from a plan's dataset, which is being overwritten."""
    for name in EXPORTERS:
        folder = ExportFolder(storage.join(out, name))
        if (record := folder.read()) and record["dataset"] == plan:
            folder.remove(record)


def check_format(export_format: str, *, has_mask: bool) -> None:
    if has_mask and EXPORTERS[export_format].delimiter:
        raise UsageError(
            f"{export_format} has no place for a chat's mask, so a model would learn the users' turns too. "
            "Use --format parquet or npy."
        )
