"""Files on the Hugging Face Hub, at `hf://[datasets/]OWNER/NAME[@REVISION]/PATH`. A version is a commit."""

import os
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

from tokenmill.errors import NotFoundError, StorageError, UsageError
from tokenmill.storage import http, remote
from tokenmill.storage.locations import Entry, Skip

_LOCATION = re.compile(
    r"(?P<root>hf://(?:(?P<kind>datasets|models|spaces)/)?+(?P<name>[\w.-]+/[\w.-]+)"
    r"(?:@(?P<revision>refs/(?:pr|convert)/[^/]+|[^/]+))?)(?:/(?P<path>.*))?"
)
_IF_DENIED = "Check the name. If the repository is private or gated, set HF_TOKEN to a token that may read it."


@dataclass(frozen=True, slots=True)
class _Place:
    root: str
    kind: str
    name: str
    revision: str
    path: str

    @classmethod
    def of(cls, location: str) -> "_Place":
        if not (found := _LOCATION.fullmatch(location)):
            raise UsageError(f"{location} names no repository. Write hf://datasets/OWNER/NAME or hf://OWNER/NAME/FILE.")
        revision = unquote(found["revision"] or "main")
        return cls(found["root"], found["kind"] or "models", found["name"], revision, found["path"] or "")

    def file_url(self, revision: str) -> str:
        repository = self.name if self.kind == "models" else f"{self.kind}/{self.name}"
        return f"{_endpoint()}/{repository}/resolve/{quote(revision, safe='')}/{quote(self.path)}"

    def api_url(self, call: str) -> str:
        return f"{_endpoint()}/api/{self.kind}/{self.name}/{call}"


def _endpoint() -> str:
    return (os.environ.get("HF_ENDPOINT") or "https://huggingface.co").rstrip("/")


def _token() -> str:
    """HF_TOKEN, or what `hf auth login` saved."""
    cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    saved = Path(os.environ.get("HF_TOKEN_PATH") or Path(os.environ.get("HF_HOME") or f"{cache}/huggingface", "token"))
    token = (os.environ.get("HF_TOKEN") or (saved.read_text() if os.access(saved, os.R_OK) else "")).strip()
    if not re.fullmatch("[!-~]*", token):
        raise UsageError("The Hugging Face token holds a space or another stray character. Set HF_TOKEN again.")
    return token


def _get(url: str, location: str, span: tuple[int, int] | None = None) -> AbstractContextManager[http.Response]:
    token = _token() if url.startswith(f"{_endpoint()}/") else ""
    return http.get(url, location, token=token, span=span, if_denied=_IF_DENIED)


def _call(url: str, location: str) -> tuple[Any, str | None]:
    """The API's answer, and the address of its next page."""

    def ask() -> tuple[Any, str | None]:
        with _get(url, location) as response:
            return response.json(), response.links.get("next", {}).get("url")

    return remote.retry(ask)


def _commit(place: _Place) -> str:
    try:
        return str(_call(place.api_url(f"revision/{quote(place.revision, safe='')}?expand=sha"), place.root)[0]["sha"])
    except NotFoundError:
        hint = " A dataset's address starts with hf://datasets/." * (place.kind == "models")
        raise NotFoundError(f"{place.root} does not exist. Check its name and revision.{hint}") from None
    except (KeyError, TypeError):
        raise StorageError(f"The hub names no commit for {place.root}. Check HF_ENDPOINT.") from None


def stat(location: str) -> Entry:
    place = _Place.of(location)
    if not place.path:
        raise NotFoundError(f"{location} is a repository, not a file. Add a file's name.")

    def ask() -> Entry:
        with _get(place.file_url(place.revision), location, (0, 1)) as response:
            commits = (each.headers.get("X-Repo-Commit") for each in (*response.history, response))
            return http.describe(response, location, next(filter(None, commits), None) or _commit(place))

    return remote.retry(ask)


def walk(folder: str, skip: Skip) -> Iterator[Entry]:
    place = _Place.of(folder)
    commit = _commit(place)
    url: str | None = place.api_url(f"tree/{commit}/{quote(place.path)}".rstrip("/") + "?recursive=true")
    files: list[tuple[str, int]] = []
    while url:
        try:
            page, url = _call(url, folder)
        except NotFoundError:
            if files:
                raise
            break
        files += ((item["path"], item["size"]) for item in page if item["type"] == "file")
    below = (file for file in sorted(files) if not place.path or file[0].startswith(f"{place.path}/"))
    return remote.Pruner(folder, skip).prune(Entry(f"{place.root}/{path}", size, commit) for path, size in below)


def fetch(entry: Entry, start: int, stop: int) -> remote.Chunks:
    with _get(_Place.of(entry.location).file_url(entry.version), entry.location, (start, stop)) as response:
        yield from http.body(response, entry, start)
