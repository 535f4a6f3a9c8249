"""A location is an absolute path or a URL. Only in http and https URLs is anything percent-encoded."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from urllib.parse import unquote, urlsplit

from tokenmill.errors import InputError
from tokenmill.wording import option

_WEB = ("http", "https")
_SCHEME = re.compile(r"([A-Za-z][A-Za-z0-9+]+)://")
_USER = re.compile(r"^(\w+://)[^/]*@")

# Asked about each file and folder of a listing: (location, is a folder) -> leave it out.
Skip = Callable[[str, bool], bool]


@dataclass(frozen=True, slots=True)
class Entry:
    """One version of a file or object."""

    location: str
    size: int
    # A modification time in nanoseconds, an ETag or a hub commit.
    version: str
    # False on a web server that ignores ranges, where every read starts at the first byte.
    ranges: bool = True

    def changed(self) -> InputError:
        return InputError(
            f"{redact(self.location)} changed after the job was planned. "
            f"Put the old file back, or start again with {option('overwrite', True)}."
        )


def scheme(location: str) -> str:
    """A URL's scheme in lower case, or "" for a path."""
    match = None if location[:1] == "/" else _SCHEME.match(location)
    return match[1].lower() if match else ""


def is_remote(location: str) -> bool:
    return scheme(location) not in ("", "file")


def is_web(location: str) -> bool:
    return scheme(location) in _WEB


def absolute(location: str | os.PathLike[str]) -> str:
    """The form in which a location can be given to another process."""
    location = os.fspath(location)
    kind = scheme(location)
    if kind == "file":
        location = unquote(urlsplit(location).path)
    elif kind:
        rest = location[len(kind) + 3 :]
        return f"{kind}://{rest if kind in _WEB else rest.rstrip('/')}"
    location = os.path.expanduser(location)
    # `link/..` is the parent of the link's target, which the text alone does not tell.
    head, dots, tail = f"/{location}/".rpartition("/../")
    if dots and "\0" not in head:
        location = os.path.join(os.path.realpath(f"{head}/.."[1:]), tail)
    return os.path.abspath(location)


def join(location: str, *names: str) -> str:
    return "/".join((location.rstrip("/"), *names))


def redact(location: str) -> str:
    """The location as it may be shown or stored: without a user, a password or a query, which may be a signature."""
    kind = scheme(location)
    if not kind:
        return location
    location = _USER.sub(r"\1", location)
    return re.split("[?#]", location, maxsplit=1)[0] if kind in _WEB else location


def name(location: str) -> str:
    """The last part of the path."""
    return redact(location).rstrip("/").rpartition("/")[2]
