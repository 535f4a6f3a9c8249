"""HTTP requests, with failures turned into our errors. No message or log repeats a URL's password or query."""

import logging
import os
import re
import ssl
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from contextvars import ContextVar
from functools import lru_cache
from itertools import islice

import httpx2

from tokenmill import __version__
from tokenmill.errors import NotFoundError, StorageError, TransientError
from tokenmill.storage.locations import Entry, redact
from tokenmill.storage.remote import TRANSIENT_STATUSES, BusyError, Chunks, pause_of

_MAX_REDIRECTS = 30
_DROPPED = (httpx2.NetworkError, httpx2.TimeoutException, httpx2.RemoteProtocolError, httpx2.ProxyError)

Response = httpx2.Response

# The library logs each request's whole URL. This keeps ours out of the log, and leaves the program's own in it.
_sending = ContextVar("tokenmill_sending", default=False)
logging.getLogger("httpx2").addFilter(lambda record: not _sending.get())


@lru_cache(4)
def _client(certificates: str | None, pid: int) -> httpx2.Client:
    """A new one after a fork, since connections cannot be shared."""
    try:
        return httpx2.Client(
            # Sizes and ranges are those of the stored bytes.
            headers={"User-Agent": f"tokenmill/{__version__}", "Accept-Encoding": "identity"},
            verify=_trusting(certificates) if certificates else True,
            timeout=httpx2.Timeout(60, connect=10),
            limits=httpx2.Limits(max_connections=None),
        )
    except (ImportError, OSError, ValueError, httpx2.InvalidURL) as error:
        # Only the class is passed on, since the text may quote a proxy's password.
        raise StorageError(
            f"The settings for web requests cannot be used ({type(error).__name__}). "
            "Check REQUESTS_CA_BUNDLE, SSL_CERT_FILE, HTTPS_PROXY and ALL_PROXY."
        ) from None


def _trusting(path: str) -> ssl.SSLContext:
    return ssl.create_default_context(capath=path) if os.path.isdir(path) else ssl.create_default_context(cafile=path)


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
    """One try. The library drops the token when a redirect leads to another host or port."""
    headers = {"Range": f"bytes={span[0]}-{span[1] - 1}"} if span else {}
    if token:
        headers["Authorization"] = f"Bearer {token}"
    shown = redact(location)
    try:
        with closing(_send(url, headers, before_redirect)) as response:
            check_status(response.status_code, response.headers, shown, if_denied)
            yield response
    except _DROPPED as error:
        if _is_untrusted(error):
            raise StorageError(
                f"Cannot read {shown}: the server's certificate is not trusted. Name its CA's file in "
                "REQUESTS_CA_BUNDLE."
            ) from None
        raise TransientError(
            f"Cannot read {shown}: the connection failed. Check the address and the network."
        ) from None
    except (httpx2.HTTPError, httpx2.InvalidURL, UnicodeError) as error:
        raise StorageError(f"Cannot read {shown} ({type(error).__name__}). Check the address.") from None


def _send(url: str, headers: Mapping[str, str], before_redirect: Callable[[str], None]) -> Response:
    """The answer at the end of all redirects, with its body still to be read."""
    client = _client(os.environ.get("REQUESTS_CA_BUNDLE") or os.environ.get("SSL_CERT_FILE"), os.getpid())
    request = client.build_request("GET", url, headers=headers)
    history: list[Response] = []
    while len(history) <= _MAX_REDIRECTS:
        before = _sending.set(True)
        try:
            response = client.send(request, stream=True)
        finally:
            _sending.reset(before)
        if response.next_request is None:
            response.history = history
            return response
        _finish(response)
        request = response.next_request
        before_redirect(str(request.url))
        history.append(response)
    raise httpx2.TooManyRedirects("", request=request)


def _finish(response: Response) -> None:
    """Read a short body to its end, so that the connection can be used again."""
    with closing(response):
        list(islice(response.iter_raw(), 2))


def _is_untrusted(error: BaseException | None) -> bool:
    while error and not isinstance(error, ssl.SSLCertVerificationError):
        error = error.__cause__ or error.__context__
    return error is not None


def check_status(status: int, headers: Mapping[str, str], shown: str, if_denied: str) -> None:
    problem = f"Cannot read {shown}: the server answered HTTP {status}."
    if status in (404, 410):
        raise NotFoundError(f"{shown} does not exist (HTTP {status}).")
    if status in (401, 403):
        raise StorageError(f"{problem} {if_denied}")
    if status in TRANSIENT_STATUSES:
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
        _finish(response)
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
    for chunk in response.iter_raw():
        if surplus < len(chunk):
            yield chunk[surplus:]
        surplus = max(0, surplus - len(chunk))
