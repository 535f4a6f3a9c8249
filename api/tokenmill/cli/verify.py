"""`tokenmill verify`."""

import argparse
from collections.abc import Iterable
from typing import Any, get_args

from tokenmill.cli.dataset_text import counted
from tokenmill.cli.terminal import escape
from tokenmill.errors import TO_RESUME, DatasetError
from tokenmill.jobs import Format


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="DIR", help="the folder or URL of a dataset or an export")


def run(args: argparse.Namespace) -> int:
    from tokenmill import layout, storage
    from tokenmill.dataset import open_dataset
    from tokenmill.dataset.verify import find_export_faults, find_faults

    folder = storage.absolute(args.folder)
    exports = {args.folder: layout.read_export(folder)}
    if exports[args.folder] is None or layout.read_plan(folder):
        dataset = open_dataset(folder)
        _report(args.folder, find_faults(dataset), dataset.manifest, len(dataset.parts))
        # What `tokenize --format` wrote.
        exports |= {
            storage.join(args.folder, name): layout.read_export(storage.join(folder, name)) for name in get_args(Format)
        }
    for name, record in exports.items():
        if record and not record["finished"]:
            raise DatasetError(f"{storage.redact(name)} is unfinished. {TO_RESUME}")
        if record:
            _report(name, find_export_faults(storage.absolute(name), record), record, len(record["parts"]))
            if "checksums" not in record:
                print("Only the files' sizes were checked: the release that wrote them recorded no checksums.")
    return 0


def _report(folder: str, found: Iterable[tuple[str, str]], totals: dict[str, Any], parts: int) -> None:
    from tokenmill.storage import redact

    faults = 0
    for location, fault in found:
        faults += 1
        print(escape(f"{redact(location)} {fault}"), flush=True)
    if faults:
        raise DatasetError(
            f"{redact(folder)} has {counted(faults, 'damaged file')}. "
            "Restore each from a copy, or delete it and run the command that wrote it again."
        )
    sizes = f"{counted(totals['documents'], 'document')} and {counted(totals['tokens'], 'token')}"
    print(escape(f"{redact(folder)} is sound: {sizes} in {counted(parts, 'part')}."))
