"""Standard input for a long job, whose workers are other processes and may read a part of it twice."""

import shutil
import sys

from tokenmill import layout, storage
from tokenmill.errors import InputError, StorageError, UsageError


def check_unused(out: str) -> None:
    """Asked before stdin is read, which can be done only once."""
    if layout.read_plan(storage.absolute(out)):
        raise UsageError(
            f"{storage.redact(out)} is in use, and a job that reads stdin never resumes. "
            "Use another --out, or give --overwrite."
        )


def save(path: str) -> str:
    try:
        with open(path, "wb") as copy:
            shutil.copyfileobj(sys.stdin.buffer, copy, 1 << 20)
            size = copy.tell()
    except OSError as error:
        raise StorageError(
            f"Cannot copy stdin to the temporary folder: {error.strerror}. Set TMPDIR to one with room."
        ) from None
    if not size:
        raise InputError("stdin is empty. Check the command that feeds it.")
    return path
