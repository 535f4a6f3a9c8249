"""Makes a process's file operations slow or failing, below all of tokenmill's code.

Only files under $BAD_DISK/data are touched. Each file in $BAD_DISK/faults, named `ERRNO.anything`, fails one call.
"""

import errno
import os
import sys
import time
import uuid
from pathlib import Path
from typing import Any


def install() -> None:
    data, faults = f"{os.environ['BAD_DISK']}/data/", f"{os.environ['BAD_DISK']}/faults"
    delay = float(os.environ.get("BAD_DISK_DELAY", 0))

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event not in ("open", "os.rename") or not str(arguments[0]).startswith(data):
            return
        if event == "os.rename":
            time.sleep(delay)
        for name in os.listdir(faults):
            number = getattr(errno, name.partition(".")[0])
            if number == errno.ENOSPC and event == "open":
                continue
            try:
                os.unlink(f"{faults}/{name}")
            except FileNotFoundError:
                continue  # Another worker had this one.
            raise OSError(number, os.strerror(number), arguments[0])

    sys.addaudithook(hook)


def prepare(folder: Path) -> dict[str, str]:
    for name in ("data", "faults"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    return {"BAD_DISK": str(folder)}


def fail_once(folder: Path, error: str) -> None:
    (folder / "faults" / f"{error}.{uuid.uuid4().hex}").touch()
