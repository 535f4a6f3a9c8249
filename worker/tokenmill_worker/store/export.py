"""An export's folder. `export.json` says which export owns it, which files are its own, and whether it is finished."""

import re
from collections import Counter
from collections.abc import Iterator

from tokenmill import layout, storage
from tokenmill.layout import Json
from tokenmill_worker.exporters import EXPORTERS
from tokenmill_worker.store.folder import Folder

# The chat template, in an export of chats whose model has another.
TEMPLATE = "chat_template.jinja"


class ExportFolder(Folder):
    RECORD = layout.EXPORT
    OWNER = "export"

    def read_record(self) -> Json | None:
        return layout.read_export(self.location)

    def is_finished(self, record: Json) -> bool:
        return bool(record["finished"])

    def remove_files(self, record: Json) -> None:
        self.write_record(record | {"finished": False})
        self.remove(map(self.path, _recorded_files(record)))
        ExportFolder(self.location, record["id"], self.tick).clear_work()

    def foreign_files(self, old: Json | None, new: Json) -> set[str]:
        stems = [stem(new, split) for split in splits(new)]
        suffixes = "|".join(map(re.escape, EXPORTERS[new["export_format"]].suffixes))
        name = re.compile(rf"({'|'.join(splits(new))})(-\d{{5}})?({suffixes})")
        folders = {self.path(each.partition("/")[0]) for each in stems if "/" in each}

        def skip(location: str, is_folder: bool) -> bool:
            return location not in folders if is_folder else not name.fullmatch(storage.name(location))

        found = {entry.location for entry in storage.walk(self.location, skip=skip)}
        if new.get("chat_template") and storage.exists(self.path(TEMPLATE)):
            found.add(self.path(TEMPLATE))
        return found - set(map(self.path, _recorded_files(old) if old else ()))

    def is_whole(self, record: Json) -> bool:
        """Whether a finished export has all of its files."""
        return self.has(record["parts"]) and (not record.get("chat_template") or storage.exists(self.path(TEMPLATE)))

    def has(self, parts: list[Json]) -> bool:
        """Whether these parts' files are all there, with the sizes that they were written with."""
        files: dict[str, int] = {name: size for part in parts for name, size in part["files"].items()}

        def is_there(name: str) -> bool:
            return storage.exists(self.path(name)) and storage.stat(self.path(name)).size == files[name]

        return all(self.map(is_there, files))

    def clear_work(self) -> None:
        super().clear_work()
        for folder in ((), ("train",), ("validation",)):
            storage.clear_temporary(self.path(*folder))


def splits(record: Json) -> tuple[str, ...]:
    return ("train", "validation") if record["split"] else ("train",)


def stem(record: Json, split: str) -> str:
    """What the names of a split's files start with."""
    return f"{split}/{split}" if record["split"] and EXPORTERS[record["export_format"]].folder_per_split else split


def part_name(record: Json, split: str, number: int, parts: int) -> str:
    return stem(record, split) + (f"-{number:05}" if parts > 1 else "")


def _recorded_files(record: Json) -> Iterator[str]:
    """A finished export lists its files. One that is being written has the number of parts that it `planned`."""
    exporter = EXPORTERS[record["export_format"]]
    written = record.get("parts", [])
    if record.get("chat_template"):
        yield TEMPLATE
    yield from (name for part in written for name in part["files"])
    for split, count in (record.get("planned") or Counter(part["split"] for part in written)).items():
        if count > 1 and exporter.list_suffix:
            yield stem(record, split) + exporter.list_suffix
        for number in range(0 if written else count):
            yield from (part_name(record, split, number, count) + suffix for suffix in exporter.suffixes)


def check_room(location: str, export_format: str, dataset: str, *, overwrite: bool) -> None:
    """Raise now what would stop a plain export there, of a dataset that is still to be written under this plan."""
    folder = ExportFolder(location, "")
    old = folder.read_record()
    if old and old["dataset"] != dataset and not overwrite:
        raise folder.refusal("its dataset differs")
    if taken := folder.foreign_files(old, {"export_format": export_format, "split": None}):
        raise layout.not_ours(min(taken))


def remove_exports(out: str, plan: str) -> None:
    """Remove what `tokenize --format` exported from a plan's dataset, which is being overwritten."""
    for name in EXPORTERS:
        record = layout.read_export(location := storage.join(out, name))
        if record and record["dataset"] == plan:
            ExportFolder(location, record["id"]).remove_files(record)
            storage.remove(storage.join(location, layout.EXPORT))
