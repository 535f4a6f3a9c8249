"""Makes a process's file operations slow or failing, below all of tokenmill's code.

Only files under $BAD_DISK/data are touched. Each file in $BAD_DISK/faults, named `ERRNO.anything`, fails one call.
Once a file there matches the pattern in $BAD_DISK_HOLD, no other gets its name until `release` is called.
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
    pattern, released = os.environ.get("BAD_DISK_HOLD"), Path(os.environ["BAD_DISK"], "released")

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event not in ("open", "os.rename") or not str(arguments[0]).startswith(data):
            return
        if event == "os.rename":
            time.sleep(delay)
            while pattern and any(Path(data).glob(pattern)) and not released.exists():
                time.sleep(0.01)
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


def release(folder: Path) -> None:
    (folder / "released").touch()
