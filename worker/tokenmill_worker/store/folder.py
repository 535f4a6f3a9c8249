"""One plan's view of an output folder, which other runs and late workers may be writing to as well."""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import groupby

from tokenmill import layout, storage
from tokenmill.errors import AuditError, DatasetError, NotFoundError
from tokenmill.layout import Marker
from tokenmill_worker.store.threads import map_requests

RESUME_WITH_LLAMA = "Every part that the native core wrote is void. Run the command again with --engine llama.cpp."


@dataclass(frozen=True, slots=True)
class Folder:
    location: str
    plan: str
    # Called in every long loop.
    tick: Callable[[], None] = lambda: None

    def read_plan(self) -> layout.Plan:
        """Raises DatasetError if the folder is no longer this plan's."""
        plan = layout.read_plan(self.location)
        if plan is None or plan.id != self.plan:
            raise DatasetError(
                f"{storage.redact(self.location)} was overwritten or removed while this job ran. "
                "Give each job its own --out."
            )
        return plan

    def check_engine(self, engine: str) -> None:
        if engine != "llama.cpp" and (failure := layout.read_audit_failure(self.location, self.plan)):
            raise AuditError(f"{failure} {RESUME_WITH_LLAMA}")

    def void(self, failure: str) -> None:
        """Record a failed audit. From then on no native part counts as done, even one that lands later."""
        self.read_plan()
        record = layout.dump(layout.AuditFailure(self.plan, failure))
        storage.write(storage.join(self.location, layout.AUDIT_FAILURE), record)
        self.reopen()
        for marker in self._whole_parts():
            if marker.engine != "llama.cpp":
                self.remove_part(marker)

    def set_failed(self, failed: bool) -> None:
        flag = storage.join(self.location, layout.failed_path(self.plan))
        if failed:
            storage.write(flag, b"")
        elif storage.exists(flag):
            storage.remove(flag)

    def is_false_start(self) -> bool:
        """Whether the plan stopped at bad input before it stored a part, so that replacing it loses nothing."""
        failed = storage.exists(storage.join(self.location, layout.failed_path(self.plan)))
        return failed and not any(self._listed_parts())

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
        location = storage.join(self.location, path)
        if not storage.exists(location) or storage.read(location) != data:
            storage.write(location, data)

    def reopen(self) -> None:
        """Take away what says that the dataset is done."""
        storage.remove(storage.join(self.location, layout.MANIFEST))
        storage.remove(storage.join(self.location, layout.REJECTED))

    def remove_part(self, marker: Marker) -> None:
        for suffix in (layout.MARKER, *marker.files):
            storage.remove(self.part(marker.name, suffix))

    def remove_files(self) -> None:
        """Remove all of this plan's files but `plan.json`."""
        self.reopen()
        self._remove([location for location, plan in self._files() if plan == self.plan])

    def discard(self) -> None:
        """Remove a scratch folder."""
        self._remove([entry.location for entry in storage.walk(self.location)])
        storage.remove_empty_folders(self.location)

    def sweep(self) -> None:
        """Remove what earlier plans and killed workers left behind."""
        stale = [location for location, plan in self._files() if plan != self.plan]
        if stale:
            # Checked after listing, so that a late worker cannot take a newer plan's files for stale ones.
            self.read_plan()
            self._remove(stale)
        for folder in ((), (layout.PARTS_FOLDER,), (layout.PAGES_FOLDER,)):
            storage.clear_temporary(storage.join(self.location, *folder))

    def _files(self) -> Iterator[tuple[str, str]]:
        for name in (layout.PARTS_FOLDER, layout.PAGES_FOLDER):
            for entry in storage.walk(storage.join(self.location, name), skip=lambda _, is_folder: is_folder):
                self.tick()
                if plan := layout.plan_of_file(storage.name(entry.location)):
                    yield entry.location, plan

    def _remove(self, locations: list[str]) -> None:
        deque(map_requests(storage.remove, locations, self.location, self.tick), maxlen=0)

    def _trusted(self) -> Callable[[Marker], bool]:
        failed = layout.read_audit_failure(self.location, self.plan) is not None
        return lambda marker: marker.engine == "llama.cpp" or not failed

    def _whole_parts(self) -> Iterator[Marker]:
        return filter(None, map_requests(self._whole_part, self._listed_parts(), self.location, self.tick))

    def _listed_parts(self) -> Iterator[tuple[str, dict[str, int]]]:
        """Each part's name, with the size of each of its files."""
        entries = storage.walk(storage.join(self.location, layout.PARTS_FOLDER), skip=lambda _, is_folder: is_folder)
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
