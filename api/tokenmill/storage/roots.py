"""Keeps a daemon's reads and writes under its `--root` folders and URLs."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from urllib.parse import unquote

from tokenmill.errors import StorageError
from tokenmill.storage.locations import absolute, is_remote, is_web, redact

_roots: list[str] | None = None
_lifted = ContextVar("lifted", default=False)


def confine(roots: Iterable[str] | None) -> None:
    """From now on, refuse in this whole process what lies outside `roots`. None lifts the limit."""
    global _roots
    _roots = None if roots is None else [_resolve(absolute(root)) for root in roots]


def current_roots() -> list[str] | None:
    return _roots


@contextmanager
def unconfined() -> Iterator[None]:
    """Lift the limit in this thread, for what the operator chose, such as the worker's own model."""
    token = _lifted.set(True)
    try:
        yield
    finally:
        _lifted.reset(token)


def check(location: str) -> None:
    """Raise StorageError unless the location, with its links followed, lies under a root."""
    if "\0" in location:
        raise StorageError(f"{redact(location)!r} is not a file name: it holds a NUL character.")
    if _roots is None or _lifted.get():
        return
    resolved = _resolve(location) + "/"
    if _climbs(location) or not any(resolved.startswith(root.removesuffix("/") + "/") for root in _roots):
        raise StorageError(
            f"{redact(location)} lies outside this daemon's roots ({', '.join(_roots)}). "
            "Use a place under one of them, or start the daemon with another --root."
        )


def _resolve(location: str) -> str:
    return redact(location) if is_remote(location) else os.path.realpath(location)


def _climbs(location: str) -> bool:
    """Whether a client or server could take this URL for another place than the one it spells."""
    if not is_remote(location):
        return False
    # A parser ends the host at any of these, where `redact` would see a password.
    if is_web(location) and re.match(r"\w+://[^/]*[\\?#][^/]*@", location):
        return True
    return any(part.strip() == ".." for part in re.split(r"[/\\;?#]", unquote(unquote(redact(location)))))
