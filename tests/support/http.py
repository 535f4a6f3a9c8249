"""A file server on loopback that counts what it sends and can misbehave, and a Hugging Face Hub made from it."""

import hashlib
import json
import re
import socket
import ssl
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, quote, unquote, urlsplit

import pytest
from huggingface_hub import constants


@dataclass(frozen=True)
class Request:
    path: str
    headers: dict[str, str]
    method: str
    body: bytes


@dataclass(frozen=True)
class Reply:
    status: int
    headers: dict[str, str] = field(default_factory=dict)
    body: bytes = b""


@dataclass
class WebServer:
    """Serves the files in `folder` at `url`."""

    folder: Path
    url: str = ""
    ranges: bool = True
    # Bytes of files that have been handed to the network.
    sent: int = 0
    requests: list[Request] = field(default_factory=list)
    # Given, one each, to the next requests.
    replies: list[Reply] = field(default_factory=list)
    # If set, the connection drops after this many bytes of any one answer.
    drop_after: int | None = None
    # If set, every request gets a 503 once this many bytes have been sent in all.
    down_after: int | None = None

    def answer(self, request: Request) -> Reply | Path:
        if self.down_after is not None and self.sent >= self.down_after:
            return Reply(503)
        path = self.folder / unquote(urlsplit(request.path).path).lstrip("/")
        return path if path.is_file() else Reply(404)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    site: WebServer

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def handle(self) -> None:
        # A small buffer keeps `sent` close to what the client really took.
        self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 1 << 16)
        with suppress(OSError):
            super().handle()

    def do_GET(self) -> None:
        length = int(self.headers.get("Content-Length", 0))
        request = Request(self.path, dict(self.headers), self.command, self.rfile.read(length))
        self.site.requests.append(request)
        answer = self.site.replies.pop(0) if self.site.replies else self.site.answer(request)
        if isinstance(answer, Path):
            self._send_file(answer)
        else:
            self._begin(answer.status, answer.headers, len(answer.body))
            self.wfile.write(answer.body * (self.command != "HEAD"))

    do_HEAD = do_POST = do_PUT = do_GET

    def _begin(self, status: int, headers: dict[str, str], length: int) -> None:
        self.send_response(status)
        for name, value in {"Content-Length": str(length), **headers}.items():
            self.send_header(name, value)
        self.end_headers()

    def _send_file(self, path: Path) -> None:
        size = path.stat().st_size
        headers = {"ETag": f'"{path.stat().st_mtime_ns}"'}
        start, stop, status = 0, size, 200
        if self.site.ranges and (span := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))):
            start, stop, status = int(span[1]), min(int(span[2]) + 1, size), 206
            if start >= size:
                return self._begin(416, {**headers, "Content-Range": f"bytes */{size}"}, 0)
            headers["Content-Range"] = f"bytes {start}-{stop - 1}/{size}"
        self._begin(status, headers, stop - start)
        if self.site.drop_after is not None and stop - start > self.site.drop_after:
            stop, self.close_connection = start + self.site.drop_after, True
        with open(path, "rb") as file:
            file.seek(start)
            while self.command != "HEAD" and (chunk := file.read(min(1 << 16, stop - file.tell()))):
                self.site.sent += len(chunk)
                self.wfile.write(chunk)


@contextmanager
def serving(site: WebServer, *, tls: ssl.SSLContext | None = None, host: str = "127.0.0.1") -> Iterator[None]:
    site.folder.mkdir(parents=True, exist_ok=True)
    with ThreadingHTTPServer((host, 0), type("Handler", (_Handler,), {"site": site})) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        site.url = f"{'https' if tls else 'http'}://{host}:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()


@dataclass(kw_only=True)
class Hub(WebServer):
    """Like the real one, it pages its listings and redirects each download to another server."""

    downloads: WebServer
    token: str | None = None
    heads: dict[str, str] = field(default_factory=dict)

    def commit(self, repository: str, files: dict[str, bytes]) -> str:
        """Make these files the main branch of a repository, such as "datasets/owner/name" or "owner/name"."""
        commit = hashlib.sha1(repr((repository, files)).encode()).hexdigest()
        for name, data in files.items():
            path = self.downloads.folder / commit / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(data)
        self.heads[repository] = commit
        return commit

    def answer(self, request: Request) -> Reply:
        if request.path == "/oauth/token":
            return Reply(200, body=json.dumps({"access_token": self.token, "expires_in": 999_999}).encode())
        if self.token and f"Bearer {self.token}" not in request.headers.values():
            return Reply(401)
        url = urlsplit(request.path)
        # A bucket has no revisions, and is otherwise served like a repository.
        address = re.sub(r"(/buckets/.+?/(?:resolve|tree|paths-info))", r"\1/main", url.path)
        route = re.fullmatch(r"(?:/api(?:/models)?)?/(.+?)/(resolve|revision|tree|paths-info)/([^/]+)/?(.*)", address)
        if re.sub("^/api(/models)?/", "", url.path) in self.heads:
            return self.answer(replace(request, path=f"{url.path}/revision/main"))
        if not route or route[1] not in self.heads:
            return Reply(404, {"X-Error-Code": "RepoNotFound"})
        commit = self.heads[route[1]] if route[3] == "main" else route[3]
        root = self.downloads.folder / commit
        path = root / unquote(route[4])
        if not root.is_dir():
            return Reply(404, {"X-Error-Code": "RevisionNotFound"})
        if not (path.is_file() if route[2] == "resolve" else path.is_dir()):
            return Reply(404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit})
        if route[2] == "resolve":
            item = _item(root, path)
            headers = {"X-Repo-Commit": commit, "X-Linked-Etag": item["oid"], "X-Linked-Size": str(item["size"])}
            target = f"{self.downloads.url}/{commit}/{route[4]}"
            return Reply(302, {**headers, "X-Xet-Hash": item["xetHash"], "Location": target})
        if route[2] == "revision":
            return Reply(200, body=json.dumps({"id": route[1], "sha": commit}).encode())
        items = [_item(root, each) for each in sorted(path.rglob("*"), reverse=True)]
        if route[2] == "paths-info":
            paths = json.loads(request.body)["paths"]
            found = [item for item in items if item["type"] == "file" and item["path"] in paths]
            return Reply(200, body=json.dumps(found).encode())
        start = int(parse_qs(url.query).get("cursor", ["0"])[0])
        link = f'<{self.url}{quote(url.path, safe="/%")}?recursive=true&cursor={start + 3}>; rel="next"'
        headers = {"Link": link} if start + 3 < len(items) else {}
        return Reply(200, headers, json.dumps(items[start : start + 3]).encode())


def _item(root: Path, path: Path) -> dict[str, Any]:
    digest = hashlib.sha1(path.read_bytes() if path.is_file() else b"").hexdigest()
    kind, name = "file" if path.is_file() else "directory", str(path.relative_to(root))
    return {"type": kind, "path": name, "size": path.stat().st_size, "oid": digest, "xetHash": digest}


@pytest.fixture
def web(tmp_path: Path) -> Iterator[WebServer]:
    site = WebServer(tmp_path / "web")
    with serving(site):
        yield site


@pytest.fixture
def hub(web: WebServer, tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Iterator[Hub]:
    """A hub that HF_ENDPOINT names. Its downloads come from the `web` server."""
    site = Hub(tmp_path / "hub", downloads=web)
    with serving(site):
        for name in ("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN", "HF_OIDC_RESOURCE"):
            monkeypatch.delenv(name, raising=False)
        paths = {"HF_HOME": "hf", "HF_HUB_CACHE": "hf/hub", "HF_TOKEN_PATH": "token"}
        settings = {name: str(tmp_path / path) for name, path in paths.items()}
        # huggingface_hub read its settings when it was imported. The environment is for other processes.
        for name, value in (settings | {"HF_HUB_DISABLE_TELEMETRY": "1"}).items():
            monkeypatch.setenv(name, value)
            monkeypatch.setattr(constants, name, value)
        monkeypatch.setenv("HF_ENDPOINT", site.url)
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, site.url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "HF_STORED_TOKENS_PATH", str(tmp_path / "stored_tokens"))
        monkeypatch.setattr(constants, "ENDPOINT", site.url)
        yield site
