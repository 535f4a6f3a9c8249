"""Passwords, ACL users, TLS and Sentinel, against real servers."""

import subprocess
from contextlib import closing
from pathlib import Path
from urllib.parse import quote

import pytest

from tests import ROOT
from tests.support.fleet import Daemon
from tests.support.programs import free_port, program
from tests.support.redis import RedisServer, eventually
from tests.support.tasks import MODEL, small
from tokenmill import Client
from tokenmill.dispatch.fleet import FleetDispatcher
from tokenmill.errors import QueueError, UsageError
from tokenmill.queue import overview
from tokenmill.queue.connection import Connection
from tokenmill.queue.small import SmallQueue
from tools.llama_source import vocabulary

SECRET = "s3cret/@#?%word"
# The user that docs/operations.md gives.
ACL = "~rq:* ~tokenmill:* +@all -@dangerous"


def round_trip(url: str) -> bytes:
    with closing(Connection(url)) as connection, closing(FleetDispatcher(url)) as client:
        overview.declare(connection, [MODEL])
        job, worker = client.submit(small()), SmallQueue(connection, MODEL, "w")
        connection.run("heartbeat", model=MODEL, worker="w", lease=60, fingerprint="", takes=[MODEL])
        assert worker.wait(60)
        assert client.wait([job], 0.01) == set()
        worker.finish(dict.fromkeys(worker.take(), b"ids"))
        return client.result(job, 0)


@pytest.fixture(scope="module")
def certificate(tmp_path_factory: pytest.TempPathFactory) -> Path:
    path = tmp_path_factory.mktemp("tls") / "redis.pem"
    options = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2 -subj /CN=test"
    names = ["-addext", "subjectAltName=IP:127.0.0.1", "-out", path, "-keyout", path.with_suffix(".key")]
    subprocess.run([program("openssl"), *options.split(), *names], check=True, capture_output=True)
    return path


def tls_config(certificate: Path, port: int) -> str:
    return (
        f'tls-port {port}\ntls-cert-file "{certificate}"\ntls-key-file "{certificate.with_suffix(".key")}"\n'
        f'tls-ca-cert-file "{certificate}"\ntls-auth-clients no\n'
    )


def test_a_password_comes_from_the_url_or_the_environment(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    with RedisServer(tmp_path, config=f'requirepass "{SECRET}"') as server:
        assert round_trip(f"redis://:{quote(SECRET, safe='')}@127.0.0.1:{server.port}/2") == b"ids"
        for url in (server.url, f"redis://:wrong-s3cret@127.0.0.1:{server.port}", f"{server.url}?password=s3cret"):
            with pytest.raises(QueueError, match="password") as refusal:
                round_trip(url)
            assert "s3cret" not in str(refusal.value)
        with pytest.raises(QueueError, match="password"):
            FleetDispatcher(server.url).submit(small("a large job" * 1_000_000))
        monkeypatch.setenv("TOKENMILL_REDIS_PASSWORD", SECRET)
        assert round_trip(server.url) == b"ids"


def test_the_documented_acl_user_can_do_everything(tmp_path: Path) -> None:
    assert ACL in (ROOT / "docs/operations.md").read_text()
    with RedisServer(tmp_path, config=f"user default off\nuser mill on >pw {ACL}") as server:
        url = f"redis://mill:pw@127.0.0.1:{server.port}"
        (tmp_path / "a.jsonl").write_text('{"text": "Hello"}\n')
        with Daemon(url, {MODEL: vocabulary("llama-spm")}, root=tmp_path) as daemon, Client(url) as client:
            assert client.count(["Hello"], model=MODEL, timeout=120) == [2]
            assert client.tokenize_dataset([tmp_path / "a.jsonl"], model=MODEL, count=True).result(120)["tokens"] == 2
            assert len(client.fleet().workers) == 2
            daemon.process.terminate()
            assert daemon.process.wait(120) == 0
        assert {entry["level"] for entry in daemon.entries()} == {"info"}


def test_tls_checks_the_certificate(tmp_path: Path, certificate: Path) -> None:
    port = free_port()
    with RedisServer(tmp_path, config=tls_config(certificate, port)):
        assert round_trip(f"rediss://127.0.0.1:{port}?ssl_ca_certs={certificate}") == b"ids"
        with pytest.raises(QueueError, match="certificate verify failed"):
            round_trip(f"rediss://127.0.0.1:{port}")


def test_sentinel_over_tls(tmp_path: Path, certificate: Path) -> None:
    port, sentinel_port = free_port(), free_port()
    watch = f"{tls_config(certificate, sentinel_port)}tls-replication yes\nsentinel monitor mill 127.0.0.1 {port} 1"
    with (
        RedisServer(tmp_path / "master", config=tls_config(certificate, port)),
        RedisServer(tmp_path / "sentinel", config=watch, sentinel=True),
    ):
        assert round_trip(f"rediss+sentinel://127.0.0.1:{sentinel_port}/mill?ssl_ca_certs={certificate}") == b"ids"


def test_a_client_follows_a_sentinel_failover(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("TOKENMILL_SENTINEL_PASSWORD", "watch-s3cret")
    common = "requirepass s3cret\nmasterauth s3cret\nrepl-diskless-sync-delay 0\n"
    with (
        RedisServer(tmp_path / "master", config=common) as master,
        RedisServer(tmp_path / "replica", config=f"{common}replicaof 127.0.0.1 {master.port}") as replica,
    ):
        copy = replica.client(password="s3cret")
        eventually(lambda: copy.info()["master_link_status"] == "up", "replication")
        watch = (
            f"requirepass watch-s3cret\nsentinel monitor mill 127.0.0.1 {master.port} 1\n"
            "sentinel auth-pass mill s3cret\nsentinel down-after-milliseconds mill 1000\n"
            "sentinel failover-timeout mill 5000"
        )
        with RedisServer(tmp_path / "sentinel", config=watch, sentinel=True) as sentinel:
            url = f"redis+sentinel://:s3cret@127.0.0.1:{free_port()},127.0.0.1:{sentinel.port}/mill/0"
            with pytest.raises(QueueError, match="no sentinel names a master") as refusal:
                FleetDispatcher(url.replace("/mill", "/other")).models()
            assert "s3cret" not in str(refusal.value)

            overview.declare(Connection(url), [MODEL])
            client = FleetDispatcher(url)
            before = client.submit(small())
            eventually(lambda: copy.exists(f"rq:job:{before}"), "the job's copy")
            eventually(lambda: sentinel.client(password="watch-s3cret").sentinel_slaves("mill"), "discovery")
            master.kill()
            after = client.submit(small())
            assert copy.lrange("rq:queue:tokenmill.m.small", 0, -1) == [before.encode(), after.encode()]


@pytest.mark.parametrize(
    "url",
    [
        "localhost:6379",
        "http://:s3cret@127.0.0.1",
        "redis://:s3cret/more@127.0.0.1",
        "redis://user:12#s3cret@127.0.0.1",
        "redis://:s3cret@127.0.0.1:port",
        "redis://:s3cret@127.0.0.1?colour=blue",
        "redis+sentinel://:s3cret@127.0.0.1",
    ],
)
def test_a_malformed_url_is_refused_without_being_repeated(url: str) -> None:
    with pytest.raises(UsageError, match="The Redis URL cannot be read") as refusal:
        FleetDispatcher(url)
    assert "s3cret" not in str(refusal.value)


def test_a_redis_that_never_answered_is_not_waited_for(redis_server: RedisServer) -> None:
    redis_server.kill()
    with pytest.raises(QueueError, match=f"Redis at {redis_server.url} cannot be reached .*Start it"):
        FleetDispatcher(redis_server.url, outage_seconds=float("inf")).submit(small())
