"""HTTP requests, with failures turned into our errors. No message repeats a URL's password or query."""

import os
import re
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from urllib.parse import urljoin

import requests
from urllib3.exceptions import HTTPError

from tokenmill import __version__
from tokenmill.errors import NotFoundError, StorageError, TransientError
from tokenmill.storage.locations import Entry, redact
from tokenmill.storage.remote import CHUNK_SIZE, PASSING_STATUSES, BusyError, Chunks, pause_of

# Seconds to connect, and to wait for the next byte.
_TIMEOUTS = (10, 60)
_DROPPED = (requests.ConnectionError, requests.Timeout, requests.exceptions.ChunkedEncodingError, HTTPError)

Response = requests.Response
_local = threading.local()


def _session() -> requests.Session:
    """One for each thread, and a new one after a fork, since connections cannot be shared."""
    if getattr(_local, "pid", None) != os.getpid():
        _local.pid, _local.session = os.getpid(), requests.Session()
        # Sizes and ranges are those of the stored bytes.
        _local.session.headers.update({"User-Agent": f"tokenmill/{__version__}", "Accept-Encoding": "identity"})
    session: requests.Session = _local.session
    return session


@contextmanager
def get(
    url: str,
    location: str,
    *,
    token: str = "",
    span: tuple[int, int] | None = None,
    if_denied: str,
    before_redirect: Callable[[str], None] = lambda target: None,
) -> Iterator[Response]:
    """One try. `requests` drops the token when a redirect leads to another host, port or scheme."""
    headers = {"Range": f"bytes={span[0]}-{span[1] - 1}"} if span else {}
    shown = redact(location)

    def authorize(request: requests.PreparedRequest) -> requests.PreparedRequest:
        request.headers["Authorization"] = f"Bearer {token}"
        return request

    def on_response(response: Response, **_: object) -> None:
        if target := _session().get_redirect_target(response):
            before_redirect(urljoin(response.url, target))

    try:
        auth, hooks = authorize if token else None, {"response": on_response}
        with _session().get(url, headers=headers, auth=auth, hooks=hooks, stream=True, timeout=_TIMEOUTS) as response:
            check_status(response.status_code, response.headers, shown, if_denied)
            yield response
    except requests.exceptions.SSLError:
        raise StorageError(
            f"Cannot read {shown}: the server's certificate is not trusted. Name its CA's file in REQUESTS_CA_BUNDLE."
        ) from None
    except _DROPPED:
        raise TransientError(
            f"Cannot read {shown}: the connection failed. Check the address and the network."
        ) from None
    except requests.RequestException as error:
        raise StorageError(f"Cannot read {shown} ({type(error).__name__}). Check the address.") from None


def check_status(status: int, headers: Mapping[str, str], shown: str, if_denied: str) -> None:
    problem = f"Cannot read {shown}: the server answered HTTP {status}."
    if status in (404, 410):
        raise NotFoundError(f"{shown} does not exist (HTTP {status}).")
    if status in (401, 403):
        raise StorageError(f"{problem} {if_denied}")
    if status in PASSING_STATUSES:
        raise BusyError(f"{problem} Try again later.", _pause(headers))
    # 416 answers any range of an empty file.
    if status not in (200, 206, 416):
        raise StorageError(f"{problem} Check the address.")


def _pause(headers: Mapping[str, str]) -> float:
    """The seconds that Retry-After asks for, or that are left of the rate limit's window."""
    limit = re.search(r"\br=0;\s*t=(\d+)", headers.get("RateLimit", ""))
    return pause_of(headers.get("Retry-After") or (limit[1] if limit else ""))


def total_size(response: Response) -> int | None:
    if response.status_code == 200:
        size = response.headers.get("Content-Length", "")
    else:
        size = response.headers.get("Content-Range", "/0" if response.status_code == 416 else "").rpartition("/")[2]
    return int(size) if size.isdecimal() else None


def describe(response: Response, location: str, version: str) -> Entry:
    """The entry that the answer to a request for the first byte shows."""
    if (size := total_size(response)) is None:
        raise StorageError(f"The server does not tell the size of {redact(location)}. Download it first.")
    if response.status_code == 206:
        # Read to its end, the connection can be used again.
        response.raw.read(2)
    return Entry(location, size, version, ranges=response.status_code != 200)


def body(response: Response, entry: Entry, start: int) -> Chunks:
    """The file from `start` on, also from a server that ignored the range."""
    if total_size(response) not in (entry.size, None):
        raise entry.changed()
    first = (
        re.match(r"bytes (\d+)-", response.headers.get("Content-Range", "")) if response.status_code == 206 else None
    )
    surplus = start - int(first[1] if first else 0)
    if surplus < 0:
        raise StorageError(f"The server sent the wrong range of {redact(entry.location)}. Download it first.")
    # Not decoded: some servers label a .gz file with `Content-Encoding: gzip`, whatever is asked for.
    for chunk in response.raw.stream(CHUNK_SIZE, decode_content=False):
        if surplus < len(chunk):
            yield chunk[surplus:]
        surplus = max(0, surplus - len(chunk))
