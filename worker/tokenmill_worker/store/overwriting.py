"""Keeps a job from removing its own input files, when it overwrites the dataset that they belong to."""

from collections.abc import Iterable
from typing import get_args

from tokenmill import jobs, layout, storage
from tokenmill.errors import UsageError
from tokenmill.wording import option


def check_inputs_stay(inputs: Iterable[str], out: str, plan: str) -> None:
    """`plan` is the one that holds `out` now. The user's own files in that folder stay, so they may be inputs."""
    exports = _exported_files(out, plan)

    def would_go(location: str) -> bool:
        if storage.is_inside(location, storage.join(out, layout.PARTS_FOLDER)):
            return layout.plan_of_file(storage.name(location)) == plan
        files = [storage.join(out, name) for name in (layout.PLAN, layout.MANIFEST, layout.REJECTED)]
        for folder, names in exports.items():
            if storage.is_inside(location, folder):
                files += (storage.join(folder, name) for name in names)
        return any(storage.same_place(location, file) for file in files)

    for location in inputs:
        if storage.is_inside(location, out) and would_go(location):
            raise UsageError(
                f"{location} is an input, and would be removed with the dataset in {storage.redact(out)}. "
                f"Use another {option('out')}."
            )


def _exported_files(out: str, plan: str) -> dict[str, list[str]]:
    """By folder, the files of the exports that go with the dataset."""
    found = {}
    for name in get_args(jobs.Format):
        record = layout.read_export(folder := storage.join(out, name))
        if record and record["dataset"] == plan:
            found[folder] = [file for part in record.get("parts", []) for file in part["files"]]
    return found
