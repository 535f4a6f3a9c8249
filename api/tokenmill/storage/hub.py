"""Files on the Hugging Face Hub, at `hf://[datasets/]OWNER/NAME[@REVISION]/PATH` or `hf://buckets/OWNER/NAME/PATH`.

A version is a commit, or in a bucket the file's hash. huggingface_hub logs in and lists. Ranges are fetched as from
any web server, because the library cannot resume one.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import quote

import httpx2
import huggingface_hub as hf
from huggingface_hub import constants, errors
from huggingface_hub.utils import build_hf_headers, tqdm  # type: ignore[attr-defined]

from tokenmill.errors import NotFoundError, StorageError, TransientError, UsageError
from tokenmill.storage import http, progress, remote
from tokenmill.storage.locations import Entry, Skip

_IF_DENIED = "Check the name. If the repository is private or gated, set HF_TOKEN to a token that may read it."


def _parse(location: str) -> hf.HfUri:
    try:
        return hf.parse_hf_uri(location)
    except errors.HfUriError:
        advice = "Write hf://datasets/OWNER/NAME or hf://OWNER/NAME/FILE."
        raise UsageError(f"{location} names no repository. {advice}") from None


@contextmanager
def _asking(location: str, *, cached: bool = False) -> Iterator[str]:
    """Gives the token, and turns the library's errors into ours. It has tried again where that can help."""
    problem = f"Cannot read {location}"
    if constants.is_offline_mode() and not cached:
        raise StorageError(f"{problem}: HF_HUB_OFFLINE is set. Unset it, or name a copy on disk.")
    try:
        token = build_hf_headers().get("authorization", "").removeprefix("Bearer ")
        if not re.fullmatch("[!-~]*", token):
            raise UsageError("The Hugging Face token holds a space or another stray character. Set HF_TOKEN again.")
        yield token
    except errors.HfHubHTTPError as error:
        http.check_status(error.response.status_code, error.response.headers, location, _IF_DENIED)
        raise
    except (httpx2.TransportError, errors.LocalEntryNotFoundError) as error:
        if isinstance(cause := error.__cause__, errors.HfHubHTTPError):
            http.check_status(cause.response.status_code, cause.response.headers, location, _IF_DENIED)
        if constants.is_offline_mode():
            raise StorageError(f"{problem}: it is not in the cache, and HF_HUB_OFFLINE is set. Unset it.") from None
        raise TransientError(f"{problem}: the connection failed. Check the network and HF_ENDPOINT.") from None
    except (errors.OIDCError, OSError) as error:
        raise StorageError(f"{problem}: {error}") from None


def _get(location: str, revision: str | None, start: int, stop: int) -> AbstractContextManager[http.Response]:
    uri = _parse(location)
    if uri.is_bucket:
        url = f"{constants.ENDPOINT}/buckets/{uri.id}/resolve/{quote(uri.path_in_repo, safe='')}"
    else:
        url = hf.hf_hub_url(uri.id, uri.path_in_repo, repo_type=uri.type, revision=revision)
    with _asking(location) as token:
        return http.get(url, location, token=token, span=(start, stop), if_denied=_IF_DENIED)


def _header(response: http.Response, name: str) -> str | None:
    """A header of the Hub's own answer, which may have been a redirect."""
    return next((each.headers[name] for each in (*response.history, response) if name in each.headers), None)


def _commit(uri: hf.HfUri, location: str) -> str:
    def ask() -> str:
        with _asking(location):
            return str(hf.HfApi().repo_info(uri.id, revision=uri.revision, repo_type=uri.type, timeout=60).sha)

    try:
        return remote.retry(ask)
    except NotFoundError:
        hint = " A dataset's address starts with hf://datasets/." * (uri.type == "model")
        raise NotFoundError(f"{location} does not exist. Check its name and revision.{hint}") from None


def stat(location: str) -> Entry:
    uri = _parse(location)
    if not uri.path_in_repo:
        raise NotFoundError(f"{location} is a repository, not a file. Add a file's name.")
    if uri.is_bucket:
        with _asking(location):
            for file in hf.HfApi().get_bucket_paths_info(uri.id, [uri.path_in_repo]):
                return Entry(location, file.size, file.xet_hash)
        raise NotFoundError(f"{location} does not exist.")

    def ask() -> Entry:
        with _get(location, uri.revision, 0, 1) as response:
            return http.describe(response, location, _header(response, "X-Repo-Commit") or _commit(uri, location))

    return remote.retry(ask)


def walk(folder: str, skip: Skip) -> Iterator[Entry]:
    uri = _parse(folder)
    root = folder.rstrip("/").removesuffix(uri.path_in_repo).rstrip("/")
    commit = "" if uri.is_bucket else _commit(uri, root)
    api, entries = hf.HfApi(), []
    with _asking(folder), suppress(errors.RemoteEntryNotFoundError):
        for item in (
            api.list_bucket_tree(uri.id, uri.path_in_repo, recursive=True)
            if uri.is_bucket
            else api.list_repo_tree(uri.id, uri.path_in_repo, recursive=True, revision=commit, repo_type=uri.type)
        ):
            progress.report()
            if isinstance(item, hf.RepoFile | hf.BucketFile):
                entries.append(Entry(f"{root}/{item.path}", item.size, commit or str(item.xet_hash)))
    # A bucket lists whatever starts with the name, also beside the folder.
    below = (entry for entry in entries if entry.location.startswith(f"{folder.rstrip('/')}/"))
    return remote.Pruner(folder, skip).prune(sorted(below, key=lambda entry: entry.location))


def fetch(entry: Entry, start: int, stop: int) -> remote.Chunks:
    with _get(entry.location, entry.version, start, stop) as response:
        is_bucket = _parse(entry.location).is_bucket
        if is_bucket and (_header(response, "X-Xet-Hash") or stat(entry.location).version) != entry.version:
            raise entry.changed()
        yield from http.body(response, entry, start)


class _Progress(tqdm):
    """Draws nothing."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options | {"disable": True})  # type: ignore[no-untyped-call]

    def update(self, n: float | None = 1) -> None:
        progress.report()


def download(folder: str, patterns: Sequence[str]) -> tuple[str, str]:
    """Bring a folder's matching files into the library's cache. Gives the folder at its commit, and the one on disk."""
    uri = _parse(folder)
    if uri.is_bucket:
        return folder, folder
    inside = [f"{uri.path_in_repo}/{pattern}".lstrip("/") for pattern in patterns]
    with _asking(folder, cached=True):
        options: dict[str, Any] = {"repo_type": uri.type, "revision": uri.revision, "tqdm_class": _Progress}
        snapshot = Path(hf.snapshot_download(uri.id, allow_patterns=inside, **options))
    return replace(uri, revision=snapshot.name).to_uri().replace("//models/", "//", 1), str(snapshot / uri.path_in_repo)
