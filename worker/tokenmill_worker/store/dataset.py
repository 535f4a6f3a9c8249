"""A dataset's folder: its plan, its parts, and which of those count."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import groupby

from msgspec.structs import asdict
from xxhash import xxh3_64_hexdigest

from tokenmill import layout, storage
from tokenmill.errors import AuditError, DatasetError, NotFoundError
from tokenmill.layout import Json, Marker
from tokenmill_worker.store.folder import Folder

AFTER_AUDIT = f"Every part that the native core wrote is void. {layout.USE_REFERENCE}"


class DatasetFolder(Folder):
    RECORD = layout.PLAN
    OWNER = "plan"

    def read_record(self) -> Json | None:
        plan = layout.read_plan(self.location)
        return None if plan is None else asdict(plan)

    def read_plan(self) -> layout.Plan:
        return layout.Plan(**self.check_owner())

    def is_finished(self, record: Json) -> bool:
        manifest = layout.read_manifest(self.location)
        return manifest is not None and manifest["plan"] == record["id"]

    def gives_way(self, record: Json) -> bool:
        """A plan that stopped at bad input before it stored a document: its user has mended what the error named."""
        old = replace(self, plan=record["id"])
        failed = storage.exists(self.path(layout.failed_path(old.plan)))
        return failed and not any(layout.OFFSETS in sizes for _, sizes in old._listed_parts())

    def foreign_files(self, old: Json | None, new: Json) -> Iterator[str]:
        manifest = layout.read_manifest(self.location)
        ours = {layout.MANIFEST, layout.REJECTED, layout.AUDIT_FAILURE}
        if old is None and manifest and manifest["plan"] != self.plan:
            unknown = ours
        elif manifest:
            unknown = {layout.REJECTED} - manifest["files"].keys()
        else:
            unknown = set() if old else ours
        return filter(storage.exists, map(self.path, unknown))

    def remove_files(self, record: Json) -> None:
        from tokenmill_worker.store.export import remove_exports

        self.reopen()
        remove_exports(self.location, record["id"])
        self._remove_plans({record["id"]})
        storage.remove(self.path(layout.AUDIT_FAILURE))

    def check_engine(self, engine: str) -> None:
        if engine not in layout.REFERENCE_ENGINES and (failure := layout.read_audit_failure(self.location, self.plan)):
            raise AuditError(f"{failure} {AFTER_AUDIT}")

    def void(self, failure: str) -> None:
        """Record a failed audit. From then on no native part counts as done, even one that lands later."""
        self.read_plan()
        record = layout.dump(layout.AuditFailure(self.plan, failure))
        storage.write(self.path(layout.AUDIT_FAILURE), record)
        self.reopen()
        for marker in self._whole_parts():
            if marker.engine not in layout.REFERENCE_ENGINES:
                self.remove_part(marker)

    def set_failed(self, failed: bool) -> None:
        flag = self.path(layout.failed_path(self.plan))
        if failed:
            storage.write(flag, b"")
        elif storage.exists(flag):
            storage.remove(flag)

    def done_shards(self) -> Iterator[list[Marker]]:
        """The parts of each shard that is done, in order."""
        for _, found in groupby(filter(self._trusted(), self._whole_parts()), key=lambda marker: marker.shard):
            markers = list(found)
            if markers[-1].last and markers[-1].number == len(markers) - 1:
                yield markers

    def done_parts(self, shard: int) -> list[Marker]:
        """A shard's parts up to the first that is not done, found without listing the folder."""
        trusted = self._trusted()
        markers: list[Marker] = []
        while not (markers and markers[-1].last):
            self.tick()
            name = layout.part_name(self.plan, shard, len(markers))
            try:
                marker = layout.read_marker(self.location, name)
                sizes = {suffix: storage.stat(self.part(name, suffix)).size for suffix in marker.files}
            except (NotFoundError, DatasetError):
                break
            if not (_is_whole(marker, sizes) and trusted(marker)):
                break
            markers.append(marker)
        return markers

    def part(self, name: str, suffix: str) -> str:
        return layout.part_location(self.location, name, suffix)

    def update(self, path: str, data: bytes) -> None:
        """Write a file unless it is there already, which spares a resume many syncs."""
        self.tick()
        location = self.path(path)
        if not storage.exists(location) or storage.read(location) != data:
            storage.write(location, data)

    def store_pieces(self, pieces: bytes) -> Json:
        return self.store_file(layout.pieces_path(self.plan), pieces)

    def store_file(self, path: str, data: bytes) -> Json:
        """Returns its entry in the manifest's `files`."""
        self.update(path, data)
        return {path: {"size": len(data), "xxh3": xxh3_64_hexdigest(data)}}

    def reopen(self) -> None:
        """Take away what says that the dataset is done."""
        storage.remove(self.path(layout.MANIFEST))
        storage.remove(self.path(layout.REJECTED))

    def remove_part(self, marker: Marker) -> None:
        for suffix in (layout.MARKER, *marker.files):
            storage.remove(self.part(marker.name, suffix))

    def sweep(self) -> None:
        """Remove the work folder, and what killed workers and the late workers of replaced plans left behind."""
        self._remove_plans(set(self.read_plan().replaced) - {self.plan})
        self.clear_work()
        for folder in ((), (layout.PARTS_FOLDER,), (layout.PAGES_FOLDER,)):
            storage.clear_temporary(self.path(*folder))

    def _remove_plans(self, plans: set[str]) -> None:
        for name in (layout.PARTS_FOLDER, layout.PAGES_FOLDER) if plans else ():
            entries = storage.walk(self.path(name), skip=lambda _, is_folder: is_folder)
            self.remove(
                [each.location for each in entries if layout.plan_of_file(storage.name(each.location)) in plans]
            )
        for plan in plans:
            replace(self, plan=plan).clear_work()

    def _trusted(self) -> Callable[[Marker], bool]:
        failed = layout.read_audit_failure(self.location, self.plan) is not None
        return lambda marker: marker.engine in layout.REFERENCE_ENGINES or not failed

    def _whole_parts(self) -> Iterator[Marker]:
        return filter(None, self.map(self._whole_part, self._listed_parts()))

    def _listed_parts(self) -> Iterator[tuple[str, dict[str, int]]]:
        """Each part's name, with the size of each of its files."""
        entries = storage.walk(self.path(layout.PARTS_FOLDER), skip=lambda _, is_folder: is_folder)
        named = ((layout.parse_part_file(storage.name(entry.location)), entry.size) for entry in entries)
        ours = ((file, size) for file, size in named if file and file.plan == self.plan)
        for name, files in groupby(ours, key=lambda found: found[0].name):
            yield name, {file.suffix: size for file, size in files}

    def _whole_part(self, listed: tuple[str, dict[str, int]]) -> Marker | None:
        name, sizes = listed
        try:
            marker = layout.read_marker(self.location, name) if layout.MARKER in sizes else None
        except (NotFoundError, DatasetError):
            # A part that was damaged or just removed is written again.
            return None
        return marker if marker and _is_whole(marker, sizes) else None


def _is_whole(marker: Marker, sizes: dict[str, int]) -> bool:
    return all(sizes.get(suffix) == stored["size"] for suffix, stored in marker.files.items())
