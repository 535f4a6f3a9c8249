"""Files at http:// and https:// addresses. A version is the ETag, or else the modification date."""

from collections.abc import Iterator
from contextlib import AbstractContextManager

from tokenmill.errors import UsageError
from tokenmill.storage import http, remote, roots
from tokenmill.storage.locations import Entry, Skip, redact


def _get(url: str, start: int, stop: int) -> AbstractContextManager[http.Response]:
    # A server under a root must not be able to send a daemon to an address that only the daemon can reach.
    if_denied = "Check the password or signature in its address."
    return http.get(url, url, span=(start, stop), if_denied=if_denied, before_redirect=roots.check)


def _version(response: http.Response) -> str:
    return response.headers.get("ETag", "").removeprefix("W/").strip('"') or response.headers.get("Last-Modified", "")


def stat(url: str) -> Entry:
    def ask() -> Entry:
        # Not HEAD: a signed URL is valid for GET alone, and this shows whether ranges work.
        with _get(url, 0, 1) as response:
            return http.describe(response, url, _version(response))

    return remote.retry(ask)


def walk(folder: str, skip: Skip) -> Iterator[Entry]:
    raise UsageError(f"Cannot list {redact(folder)}: a web address names one file. List the files one by one.")


def fetch(entry: Entry, start: int, stop: int) -> remote.Chunks:
    with _get(entry.location, start, stop) as response:
        if _version(response) != entry.version:
            raise entry.changed()
        yield from http.body(response, entry, start)
