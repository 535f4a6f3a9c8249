"""`tokenmill verify`."""

import argparse

from tokenmill.cli.dataset_text import counted
from tokenmill.cli.terminal import escape
from tokenmill.errors import DatasetError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="DIR", help="a dataset's folder or URL")


def run(args: argparse.Namespace) -> int:
    from tokenmill.dataset import open_dataset
    from tokenmill.dataset.verify import find_faults
    from tokenmill.storage import redact

    dataset = open_dataset(args.folder)
    faults = 0
    for location, fault in find_faults(dataset):
        faults += 1
        print(escape(f"{redact(location)} {fault}"), flush=True)
    if faults:
        raise DatasetError(
            f"{redact(args.folder)} has {counted(faults, 'damaged file')}. "
            "Restore each from a copy, or delete it and run the dataset's `tokenmill tokenize` command again."
        )
    totals = f"{counted(len(dataset), 'document')} and {counted(dataset.manifest['tokens'], 'token')}"
    print(escape(f"{redact(args.folder)} is sound: {totals} in {counted(len(dataset.parts), 'part')}."))
    return 0
