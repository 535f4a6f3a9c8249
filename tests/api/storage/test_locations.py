import os
from collections.abc import Iterator
from pathlib import Path

import pytest

from tests.support.inputs import saved
from tokenmill import storage
from tokenmill.errors import StorageError


@pytest.fixture(autouse=True)
def unconfined_afterwards() -> Iterator[None]:
    yield
    storage.confine(None)


@pytest.mark.parametrize(
    ("location", "shown"),
    [
        ("https://me:p@ss@host/a.gz?X-Amz-Signature=1#b", "https://host/a.gz"),
        ("https://me:p#ss?@host/a", "https://host/a"),
        ("hf://datasets/owner/name@v1/a?.jsonl", "hf://datasets/owner/name@v1/a?.jsonl"),
        ("/data/me@host/what?.txt", "/data/me@host/what?.txt"),
    ],
)
def test_redact(location: str, shown: str) -> None:
    assert storage.redact(location) == shown


def test_absolute(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    (tmp_path / "far/target").mkdir(parents=True)
    (tmp_path / "link").symlink_to("far/target")
    monkeypatch.chdir(tmp_path)
    assert storage.absolute("./link/a/") == f"{tmp_path}/link/a"
    assert storage.absolute("link/../a") == f"{tmp_path}/far/a"
    assert storage.absolute("file:///a%20b") == "/a b"
    assert storage.absolute("S3://bucket/out/") == "s3://bucket/out"


CALLS = {
    "stat": storage.stat,
    "exists": storage.exists,
    "read": storage.read,
    "open_read": lambda location: storage.open_read(storage.Entry(location, 1, "")),
    "read_range": lambda location: storage.read_range(location, 0, 1),
    "map_file": storage.map_file,
    "write": lambda location: storage.write(location, b"new"),
    "write below": lambda location: storage.write(f"{location}-folder/a", b"new"),
    "remove": storage.remove,
    "walk": lambda location: list(storage.walk(os.path.dirname(location))),
    "glob": lambda location: list(storage.glob(f"{location}*")),
    "clear_temporary": lambda location: storage.clear_temporary(os.path.dirname(location)),
    "remove_empty_folders": lambda location: storage.remove_empty_folders(os.path.dirname(location)),
}


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("way", ["root-2/a", "root/../root-2/a", "root/link/a", "root/link/../root-2/a"])
def test_nothing_outside_a_root_is_touched(tmp_path: Path, call: str, way: str) -> None:
    outside = saved(tmp_path, "root-2/a", "old")
    (tmp_path / "root").mkdir()
    (tmp_path / "root/link").symlink_to(outside.parent)
    storage.confine([str(tmp_path / "root")])
    with pytest.raises(StorageError, match="outside this daemon's roots"):
        CALLS[call](f"{tmp_path}/{way}")
    assert list(outside.parent.iterdir()) == [outside] and outside.read_text() == "old"


def test_links_count_by_where_they_lead(tmp_path: Path) -> None:
    inside, outside = saved(tmp_path, "root/a", "in"), saved(tmp_path, "b", "out")
    (tmp_path / "alias").symlink_to("root")
    (tmp_path / "back").symlink_to(inside)
    (tmp_path / "root/leak").symlink_to(outside)
    storage.confine([str(tmp_path / "alias")])
    assert storage.read(f"{tmp_path}/alias/a") == storage.read(str(inside)) == b"in"
    for call, location in [("read", "root/leak"), ("walk", "root/a"), ("write", "back"), ("remove", "back")]:
        with pytest.raises(StorageError, match="outside"):
            CALLS[call](f"{tmp_path}/{location}")
    with storage.unconfined():
        assert storage.read(str(outside)) == b"out"


def test_urls_under_roots() -> None:
    """`check` only compares text, and makes no request."""
    storage.confine(["s3://bucket/data/", "https://host.invalid/data"])
    for location in ("s3://bucket/data", "s3://bucket/data/a..b", "https://me:secret@host.invalid/data/a?b=/../"):
        storage.check(location)
    for location in (
        "/data",
        "s3://bucket/database",
        "s3://bucket/data/../other",
        "https://host.invalid/data/%2e%2E/other",
        "https://host.invalid/data/..\\other",
        "https://host.invalid@other.invalid/data/a",
        "https://other.invalid#@host.invalid/data/a",
        "https://other.invalid\\@host.invalid/data/a",
        "http://host.invalid/data/a",
    ):
        with pytest.raises(StorageError, match="outside"):
            storage.check(location)
