import gzip
import os
import random
import ssl
import subprocess
import sys
import time
from email.utils import formatdate
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.support.http import Hub, Reply, WebServer, serving
from tests.support.inputs import WRITERS, as_jsonl, read, saved
from tests.support.programs import program
from tokenmill import storage
from tokenmill.errors import InputError, NotFoundError, StorageError, TransientError, UsageError
from tokenmill.storage import progress, remote
from tokenmill_worker import readers

DATA = random.Random(0).randbytes(3_000_000)
ROWS = [{"text": f"document {number}"} for number in range(30)]
TEXTS = [row["text"] for row in ROWS]


@pytest.fixture(autouse=True)
def pauses(monkeypatch: pytest.MonkeyPatch) -> list[float]:
    seen: list[float] = []
    monkeypatch.setattr(progress, "time", SimpleNamespace(sleep=seen.append))
    return seen


@pytest.fixture
def url(web: WebServer) -> str:
    saved(web.folder, "a.bin", DATA)
    return f"{web.url}/a.bin"


def test_a_redirect_must_stay_under_the_roots(web: WebServer, url: str, request: pytest.FixtureRequest) -> None:
    saved(web.folder, "open/b.bin", b"inside")
    entry = storage.stat(f"{web.url}/open/b.bin")
    storage.confine([f"{web.url}/open"])
    request.addfinalizer(lambda: storage.confine(None))
    web.replies = [Reply(302, {"Location": "b.bin"})]
    assert storage.stat(f"{web.url}/open/moved").size == 6
    for target in (url, "/a.bin", "../a.bin"):
        for use in (lambda: storage.stat(entry.location), lambda: storage.read(entry)):
            web.replies = [Reply(302, {"Location": "next"}), Reply(307, {"Location": target})]
            with pytest.raises(StorageError, match=r"a\.bin lies outside"):
                use()
    assert "/a.bin" not in [seen.path for seen in web.requests]
    web.replies = [Reply(302, {"Location": url})]
    with storage.unconfined():
        assert storage.stat(entry.location).size == len(DATA)


@pytest.mark.parametrize("ranges", [True, False])
def test_every_format_reads_as_from_disk(web: WebServer, ranges: bool) -> None:
    web.ranges = ranges
    for name, write in WRITERS.items():
        saved(web.folder, name, write(ROWS))
        assert read(f"{web.url}/{name}?download=true", shard_size=300).texts == TEXTS, name
    assert len(read(f"{web.url}/lines.jsonl", shard_size=300).shards) == (3 if ranges else 1)
    saved(web.folder, "empty.txt", "")
    assert read(f"{web.url}/empty.txt").texts == [""]


@pytest.mark.parametrize("ranges", [True, False])
def test_little_more_is_fetched_than_is_read(web: WebServer, url: str, ranges: bool) -> None:
    web.ranges = ranges
    assert storage.read_range(storage.stat(url), 100_000, 50_000) == DATA[100_000:150_000]
    assert web.sent < (100_000 if ranges else 2_000_000)


def test_a_compressed_file_takes_one_request_to_read(web: WebServer) -> None:
    saved(web.folder, "a.txt.gz", gzip.compress(DATA.hex().encode(), 1))
    assert read(f"{web.url}/a.txt.gz").texts == [DATA.hex()]
    assert len(web.requests) == 2


def test_a_dropped_connection_goes_on_where_it_stopped(web: WebServer, url: str) -> None:
    web.drop_after = 300_000
    assert storage.read(url) == DATA
    assert web.sent < 1.5 * len(DATA)


def test_rate_limits_are_honoured(web: WebServer, url: str, pauses: list[float]) -> None:
    web.replies = [
        Reply(429, {"Retry-After": "30"}),
        Reply(503, {"Retry-After": formatdate(time.time() + 200, usegmt=True)}),
        Reply(429, {"RateLimit": '"resolvers";r=0;t=90'}),
        Reply(502),
    ]
    assert storage.read(url) == DATA
    assert pauses == [pytest.approx(30, abs=1), pytest.approx(170, abs=32), pytest.approx(90, abs=2), pauses[3]]
    assert 0 < pauses[3] <= 2


@pytest.mark.parametrize(
    ("reply", "kind", "requests"),
    [
        (Reply(500), TransientError, remote.ATTEMPTS),
        (Reply(429, {"Retry-After": "86400"}), TransientError, 1),
        (Reply(404), NotFoundError, 1),
        (Reply(403), StorageError, 1),
    ],
)
def test_failures_show_no_secret(web: WebServer, reply: Reply, kind: type, requests: int) -> None:
    web.replies = [reply] * 20
    with pytest.raises(StorageError, match=f"{web.url}/a.*{reply.status}") as caught:
        storage.stat(web.url.replace("//", "//me:hunter2@") + "/a?signature=hunter2")
    assert (type(caught.value), len(web.requests)) == (kind, requests)
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize("name", ["zstd.parquet", "stream.arrow", "lines.jsonl.gz"])
def test_an_outage_in_the_middle_of_a_file_is_not_taken_for_damage(web: WebServer, name: str) -> None:
    text = DATA.hex()
    saved(web.folder, name, WRITERS[name]([{"text": text[at : at + 1000]} for at in range(0, len(text), 1000)]))
    # The server begins the outage itself, since a thread reads ahead of this test.
    web.drop_after = web.down_after = 1_500_000
    entries, options = [storage.stat(f"{web.url}/{name}")], readers.ReadOptions()
    batches = readers.read_shard(next(readers.cut_shards(entries, options, 1 << 30)), options)
    next(batches)
    with pytest.raises(TransientError, match="HTTP 503"):
        list(batches)


def test_a_changed_file_is_an_error(web: WebServer, url: str) -> None:
    entry = storage.stat(url)
    saved(web.folder, "a.bin", DATA[::-1])
    with pytest.raises(InputError, match=r"a\.bin changed"):
        storage.read(entry)


def test_a_plan_holds_no_secret_and_the_job_supplies_it(web: WebServer) -> None:
    saved(web.folder, "a.jsonl", as_jsonl(ROWS))
    url = web.url.replace("//", "//me:hunter2@") + "/a.jsonl?signature=hunter2"
    result = read(url)
    assert result.texts == TEXTS and "hunter2" not in str(result.shards[0].to_json())
    assert {(each.path, each.headers["Authorization"]) for each in web.requests} == {
        ("/a.jsonl?signature=hunter2", "Basic bWU6aHVudGVyMg==")
    }
    with pytest.raises(InputError, match="but for a password or query"):
        read(url, f"{web.url}/a.jsonl?page=2")


def test_no_log_holds_a_secret(web: WebServer, url: str, caplog: pytest.LogCaptureFixture) -> None:
    caplog.set_level("DEBUG")
    assert storage.read_range(url.replace("//", "//me:hunter2@") + "?signature=hunter2", 5, 5) == DATA[5:10]
    assert "hunter2" not in caplog.text


def test_bytes_come_as_stored_whatever_their_label(web: WebServer) -> None:
    stored = gzip.compress(b"text")
    web.replies = [Reply(200, {"Content-Encoding": "gzip"}, stored)] * 2
    assert storage.read(f"{web.url}/a.gz") == stored


def test_addresses_that_lead_nowhere(web: WebServer) -> None:
    web.replies = [Reply(302, {"Location": "again"})] * 40
    for url in (f"{web.url}/a", "http:///a", "http://127.0.0.1:port/a", f"{web.url}/\n"):
        with pytest.raises(StorageError, match=r"\)\. Check the address\.") as caught:
            storage.stat(url)
        assert type(caught.value) is StorageError


@pytest.mark.parametrize("setting", ["REQUESTS_CA_BUNDLE", "SSL_CERT_FILE"])
def test_https_needs_a_trusted_certificate(tmp_path: Path, monkeypatch: pytest.MonkeyPatch, setting: str) -> None:
    monkeypatch.delenv("REQUESTS_CA_BUNDLE", raising=False)
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    command = [program("openssl"), *request.split(), "-keyout", key, "-out", certificate]
    subprocess.run(command, check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    site = WebServer(saved(tmp_path, "web/a", "data").parent)
    with serving(site, tls=tls):
        with pytest.raises(StorageError, match="certificate is not trusted"):
            storage.read(f"{site.url}/a")
        monkeypatch.setenv(setting, str(certificate))
        assert storage.read(f"{site.url}/a") == b"data"


def test_what_cannot_be_done_with_an_address() -> None:
    with pytest.raises(UsageError, match="Results go to a folder or to s3://"):
        storage.write("hf://datasets/owner/name/a", b"")
    with pytest.raises(UsageError, match="gs:// is not supported"):
        storage.stat("gs://bucket/a")


def test_a_hub_dataset_is_listed_across_pages(hub: Hub) -> None:
    files = {f"data/part {number}#.jsonl": as_jsonl(ROWS[number * 5 : number * 5 + 5]) for number in range(6)}
    commit = hub.commit("datasets/owner/name", {**files, "README.md": b"#", ".gitattributes": b"*"})
    for path in ("", "/data", "/**/*.jsonl", f"@{commit}/data/part ?#.jsonl"):
        assert read(f"hf://datasets/owner/name{path}").texts == TEXTS
    assert sorted(map(storage.name, read("hf://datasets/owner/name").skipped)) == [".gitattributes", "README.md"]
    with pytest.raises(NotFoundError, match="starts with hf://datasets/"):
        read("hf://owner/name")


@pytest.mark.parametrize("path", ["", "/a.txt"])
def test_a_plan_reads_its_commit_after_the_branch_has_moved(hub: Hub, path: str) -> None:
    commit, options = hub.commit("owner/name", {"a.txt": b"old"}), readers.ReadOptions()
    entries = readers.find_inputs([f"hf://owner/name{path}"], out=None, skipped=print)
    [shard] = readers.cut_shards(entries, options, 1000)
    hub.commit("owner/name", {"a.txt": b"new"})
    [batch] = readers.read_shard(shard, options)
    assert (shard.slices[0].version, batch.texts.text(0)) == (commit, b"old")


def test_the_token_goes_to_the_hub_alone(hub: Hub, tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    hub.commit("owner/name", {"a.txt": b"private"})
    hub.token = "hf_dummy"
    with pytest.raises(StorageError, match="set HF_TOKEN"):
        storage.read("hf://owner/name/a.txt")
    (tmp_path / "token").write_text("hf_dummy\n")
    assert storage.read("hf://owner/name/a.txt") == b"private"
    (tmp_path / "token").unlink()
    monkeypatch.setenv("HF_TOKEN", "hf_dummy")
    assert read("hf://owner/name").texts == ["private"]
    assert hub.downloads.requests and "hf_dummy" not in str(hub.downloads.requests)


def test_a_hub_bucket_is_read_by_the_hash_of_each_file(hub: Hub) -> None:
    hub.commit("buckets/owner/name", {f"data/{name} #.txt": name.encode() for name in "abcde"})
    assert read("hf://buckets/owner/name/data").texts == list("abcde")
    assert list(storage.walk("hf://buckets/owner/name/none")) == []
    entry = storage.stat("hf://buckets/owner/name/data/a #.txt")
    assert entry == next(storage.walk("hf://buckets/owner/name"))
    hub.commit("buckets/owner/name", {"data/a #.txt": b"z"})
    with pytest.raises(InputError, match="changed"):
        storage.read(entry)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "result"),
    [
        ({"HUGGING_FACE_HUB_TOKEN": "hf_dummy"}, "b'private'"),
        # The login that is saved there has expired, and is renewed.
        ({"HF_HOME": "~/login"}, "b'private'"),
        ({"HF_TOKEN": "hf_dummy", "HF_HUB_DISABLE_IMPLICIT_TOKEN": "1"}, "HTTP 401"),
        ({"HF_TOKEN": "hf_dummy", "HF_HUB_OFFLINE": "1"}, "HF_HUB_OFFLINE is set"),
    ],
)
def test_the_settings_of_huggingface_hub_hold(hub: Hub, tmp_path: Path, settings: dict[str, str], result: str) -> None:
    hub.commit("owner/name", {"a.txt": b"private"})
    hub.token = "hf_dummy"
    saved(tmp_path, "login/token", "hf_old")
    saved(tmp_path, "login/stored_tokens", "[me]\nhf_token = hf_old\nrefresh_token = dummy\nexpires_at = 1\n")
    environment = {**os.environ, **settings, "HOME": str(tmp_path)}
    del environment["HF_TOKEN_PATH"]
    script = "from tokenmill import storage; print(storage.read('hf://owner/name/a.txt'))"
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
    assert result in (done.stdout or done.stderr).splitlines()[-1]
    assert bool(hub.requests) == ("HF_HUB_OFFLINE" not in settings)
