"""What is particular to S3: on MinIO where it can show it, and otherwise on a server with set answers."""

import hashlib
import json
from base64 import b64encode
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.support.http import Reply, WebServer, serving
from tokenmill import storage
from tokenmill.errors import StorageError, TransientError, UsageError
from tokenmill.storage import progress, remote

DENIED = Reply(403, body=b"<Error><Code>AccessDenied</Code></Error>")


@pytest.fixture
def pauses(monkeypatch: pytest.MonkeyPatch) -> list[float]:
    seen: list[float] = []
    monkeypatch.setattr(progress, "time", SimpleNamespace(sleep=seen.append))
    return seen


@pytest.fixture
def s3(web: WebServer, monkeypatch: pytest.MonkeyPatch, pauses: list[float]) -> WebServer:
    monkeypatch.setenv("AWS_ENDPOINT_URL", web.url)
    (web.folder / "bucket").mkdir()
    (web.folder / "bucket/a").write_bytes(b"data")
    return web


def test_listings_go_on_past_a_page_and_past_a_skipped_folder(bucket: str) -> None:
    names = [f"big/{number:04}" for number in range(1005)] + ["last"]
    for name in names:
        storage.write(f"{bucket}/{name}", b"")
    assert [entry.location for entry in storage.walk(bucket)] == [f"{bucket}/{name}" for name in names]
    assert [entry.location for entry in storage.glob(f"{bucket}/l*")] == [f"{bucket}/last"]


def test_mistakes_are_final_and_show_no_key(bucket: str, monkeypatch: pytest.MonkeyPatch) -> None:
    with pytest.raises(StorageError, match="Check the bucket's name"):
        storage.write("s3://no-such-bucket/a", b"")
    with pytest.raises(UsageError, match=r"^s3://bucket/a has no valid bucket"):
        storage.stat("s3://key:hunter2@bucket/a")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "hunter2")
    with pytest.raises(StorageError, match="Access is denied") as caught:
        storage.read(f"{bucket}/a")
    assert type(caught.value) is StorageError and "hunter2" not in str(caught.value)


def test_it_waits_when_told_to_slow_down(s3: WebServer, pauses: list[float]) -> None:
    slow_down = [Reply(503, {"Retry-After": "40"}, b"<Error><Code>SlowDown</Code></Error>")] * 2
    s3.replies = slow_down.copy()
    assert storage.read("s3://bucket/a") == b"data"
    assert 40 <= max(pauses) < 41
    s3.replies, calls = slow_down, []
    with storage.reporting(lambda: calls.append(None)):
        storage.read("s3://bucket/a")
    assert len(calls) > 40


def test_the_region_and_the_payer_are_signed(s3: WebServer, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("AWS_DEFAULT_REGION", "eu-west-1")
    s3.replies = [DENIED]
    with pytest.raises(StorageError, match="set AWS_REQUEST_PAYER=requester"):
        storage.read("s3://bucket/a")
    monkeypatch.setenv("AWS_REGION", "eu-north-1")
    monkeypatch.setenv("AWS_REQUEST_PAYER", "requester")
    storage.read("s3://bucket/a")
    before, after = (request.headers for request in s3.requests)
    assert "/eu-west-1/s3/" in before["Authorization"] and "x-amz-request-payer" not in before
    assert "/eu-north-1/s3/" in after["Authorization"] and after["x-amz-request-payer"] == "requester"
    assert "x-amz-request-payer" in after["Authorization"]


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["instance", "container"])
def test_a_busy_credentials_service_is_asked_again(
    s3: WebServer, tmp_path: Path, monkeypatch: pytest.MonkeyPatch, kind: str
) -> None:
    keys = {"AccessKeyId": "role-key", "SecretAccessKey": "dummy", "Token": "t", "Expiration": "2099-01-01T00:00:00Z"}
    granted = Reply(200, body=json.dumps(keys).encode())
    service = WebServer(tmp_path / "service")
    with serving(service):
        monkeypatch.setenv("AWS_EC2_METADATA_SERVICE_ENDPOINT", service.url)
        monkeypatch.delenv("AWS_EC2_METADATA_DISABLED")
        for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
            monkeypatch.delenv(name)
        for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG"):
            monkeypatch.setenv(name, str(tmp_path / "none"))
        if kind == "container":
            monkeypatch.setenv("AWS_CONTAINER_CREDENTIALS_FULL_URI", service.url)
            monkeypatch.setattr("botocore.utils.ContainerMetadataFetcher.SLEEP_TIME", 0)
            service.replies = [Reply(429)] * 4 + [granted]
        else:
            s3.replies = [DENIED] * remote.ATTEMPTS
            with pytest.raises(TransientError, match="No credentials were found"):
                storage.read("s3://bucket/a")
            service.replies = [Reply(503), Reply(503), Reply(200, body=b"token"), Reply(200, body=b"role"), granted]
            s3.replies = [DENIED]
        assert storage.read("s3://bucket/a") == b"data"
    assert "role-key" in s3.requests[-1].headers["Authorization"]


def test_a_directory_bucket_is_listed_in_order(s3: WebServer, monkeypatch: pytest.MonkeyPatch) -> None:
    def page(keys: str, more: str) -> Reply:
        items = "".join(f"<Contents><Key>{key}</Key><Size>1</Size><ETag>e</ETag></Contents>" for key in keys.split())
        return Reply(200, body=f"<ListBucketResult>{items}{more}</ListBucketResult>".encode())

    keys = "<AccessKeyId>a</AccessKeyId><SecretAccessKey>b</SecretAccessKey><SessionToken>c</SessionToken>"
    session = f"<R><Credentials>{keys}<Expiration>2099-01-01T00:00:00Z</Expiration></Credentials></R>"
    more = "<IsTruncated>true</IsTruncated><NextContinuationToken>next</NextContinuationToken>"
    s3.replies = [Reply(200, body=session.encode()), page("z.txt b.txt old/1", more), page("a.txt old/2 c.txt", "")]
    found = storage.glob("s3://data--use1-az4--x-s3/*.txt")
    assert [storage.name(entry.location) for entry in found] == ["a.txt", "b.txt", "c.txt", "z.txt"]
    assert "continuation-token=next" in s3.requests[-1].path


@pytest.mark.parametrize("size", [4, 17 << 20])
def test_every_put_has_the_checksum_that_object_lock_needs(s3: WebServer, size: int) -> None:
    s3.replies = [Reply(200, {"ETag": "e"}, b"<R><UploadId>1</UploadId></R>")] * 4
    storage.write("s3://bucket/b", bytes(size))
    puts = [request for request in s3.requests if request.method == "PUT"]
    assert sum(len(put.body) for put in puts) == size
    assert all(put.headers["Content-MD5"] == b64encode(hashlib.md5(put.body).digest()).decode() for put in puts)
