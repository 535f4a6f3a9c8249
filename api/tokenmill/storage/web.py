"""Files at http:// and https:// addresses. A version is the ETag, or else the modification date."""

from collections.abc import Iterator

from tokenmill.errors import UsageError
from tokenmill.storage import http, remote
from tokenmill.storage.locations import Entry, Skip, redact

_IF_DENIED = "Check the password or signature in its address."


def _version(response: http.Response) -> str:
    return response.headers.get("ETag", "").removeprefix("W/").strip('"') or response.headers.get("Last-Modified", "")


def stat(url: str) -> Entry:
    def ask() -> Entry:
        # Not HEAD: a signed URL is valid for GET alone, and this shows whether ranges work.
        with http.get(url, url, span=(0, 1), if_denied=_IF_DENIED) as response:
            return http.describe(response, url, _version(response))

    return remote.retry(ask)


def walk(folder: str, skip: Skip) -> Iterator[Entry]:
    raise UsageError(f"Cannot list {redact(folder)}: a web address names one file. List the files one by one.")


def fetch(entry: Entry, start: int, stop: int) -> remote.Chunks:
    with http.get(entry.location, entry.location, span=(start, stop), if_denied=_IF_DENIED) as response:
        if _version(response) != entry.version:
            raise entry.changed()
        yield from http.body(response, entry, start)
