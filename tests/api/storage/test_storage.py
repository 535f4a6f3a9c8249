"""What holds on disk and on S3 alike, and then what is particular to each."""

import errno
import itertools
import multiprocessing
import os
import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tokenmill import storage
from tokenmill.errors import InputError, NotFoundError, StorageError, TransientError
from tokenmill.storage import multipart


@pytest.fixture(params=["disk", "s3"])
def folder(request: pytest.FixtureRequest, tmp_path: Path) -> str:
    return str(tmp_path) if request.param == "disk" else f"{request.getfixturevalue('bucket')}/some folder"


def test_a_file_from_writing_to_removal(folder: str) -> None:
    location = storage.join(folder, "new", "é [1] 100%20+#?.bin")
    with storage.create(location) as file:
        file.write(b"....data")
        file.seek(0)
        file.write(b"head")
        assert list(storage.walk(folder)) == []
    entry = storage.stat(location)
    assert list(storage.walk(folder)) == [entry]
    assert storage.read(location) == storage.read(entry) == storage.map_file(location)[:] == b"headdata"
    for source in (entry, location):
        assert [storage.read_range(source, at, 3) for at in (2, 6, 8, 99)] == [b"add", b"ta", b"", b""]
        assert storage.read_range(source, 2, 0) == b""
    assert not storage.exists(storage.join(folder, "new"))
    storage.remove(location)
    storage.remove(location)
    with pytest.raises(NotFoundError, match="does not exist"):
        storage.read(location)


@pytest.mark.parametrize("size", [0, 20 << 20])
def test_empty_and_large_files(folder: str, size: int) -> None:
    data, location = random.Random(0).randbytes(size), f"{folder}/a"
    storage.write(location, data)
    with storage.open_read(location) as file:
        assert b"".join(iter(lambda: file.read(300_000), b"")) == data
        file.seek(size // 2)
        assert file.read() == data[size // 2 :]


def test_a_failed_write_leaves_the_old_file(folder: str) -> None:
    storage.write(f"{folder}/a", b"old")
    with pytest.raises(KeyboardInterrupt), storage.create(f"{folder}/a") as file:
        file.write(b"new")
        raise KeyboardInterrupt
    assert storage.read(f"{folder}/a") == b"old"
    assert storage.is_remote(folder) or os.listdir(folder) == ["a"]


def test_one_exclusive_writer_wins(folder: str) -> None:
    assert not storage.exists(f"{folder}/plan")
    with ThreadPoolExecutor(8) as pool:
        won = list(pool.map(lambda n: storage.write(f"{folder}/plan", b"%d" % n, exclusive=True), range(8)))
    assert sum(won) == 1 and storage.read(f"{folder}/plan") == b"%d" % won.index(True)


def test_listings_are_sorted_and_pruned_alike(folder: str) -> None:
    names = ["a-b", "a.txt", "a/b.txt", "a/c/d.txt", "a0", "b/e.txt"]
    for name in reversed(names):
        storage.write(f"{folder}/{name}", b"x")

    def listed(entries) -> list[str]:
        return [entry.location.removeprefix(f"{folder}/") for entry in entries]

    assert listed(storage.walk(folder)) == names
    assert listed(storage.walk(f"{folder}/a")) == ["a/b.txt", "a/c/d.txt"]
    assert listed(storage.walk(f"{folder}/none")) == []
    assert listed(storage.glob(f"{folder}/*/?.txt")) == ["a/b.txt", "b/e.txt"]
    assert listed(storage.glob(f"{folder}/a/**/*.txt")) == ["a/b.txt", "a/c/d.txt"]
    assert listed(storage.walk(folder, skip=lambda _, is_folder: is_folder)) == ["a-b", "a.txt", "a0"]


def test_a_change_in_the_middle_of_reading_is_an_error(folder: str) -> None:
    location = f"{folder}/a"
    storage.write(location, bytes(200_000))
    with storage.open_read(location) as file:
        file.read(100_000)
        if storage.is_remote(location):
            storage.write(location, b"\1" * 200_000)
        else:
            os.truncate(location, 150_000)
        with pytest.raises(InputError, match="/a changed"):
            file.read(100_000)


def test_it_works_on_both_sides_of_a_fork(folder: str) -> None:
    storage.write(f"{folder}/a", b"x")
    with multiprocessing.get_context("fork").Pool(2) as pool:
        assert pool.map_async(storage.read, [f"{folder}/a"] * 4).get(60) == [b"x"] * 4
    assert storage.read(f"{folder}/a") == b"x"


def write_pieces(work: str, sizes: list[int]) -> bytes:
    data = random.Random(0).randbytes(sum(sizes))
    for start, stop in reversed(list(itertools.pairwise([0, *itertools.accumulate(sizes)]))):
        with storage.create_piece(work, start) as file:
            file.write(data[start:stop])
    return data


@pytest.mark.parametrize("sizes", [[0], [3, 0, 4], [34, 11 << 20, 0, 9, 6 << 20, 1 << 20, 5 << 20, 2]])
def test_a_file_is_assembled_from_pieces(folder: str, sizes: list[int]) -> None:
    work, location = f"{folder}/work/a", f"{folder}/out/a"
    with pytest.raises(NotFoundError):
        storage.assemble(work, location)
    data = write_pieces(work, sizes)
    assert not storage.exists(location)
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(storage.assemble, [work] * 2, [location] * 2))
    for _ in ("a late worker", "and one that comes after the work folder was cleared"):
        with storage.create_piece(work, 0) as file:
            file.write(data[: sizes[0]])
        storage.assemble(work, location)
        for entry in list(storage.walk(f"{folder}/work")):
            storage.remove(entry.location)
        assert storage.read(location) == data
    assert [entry.location for entry in storage.walk(folder)] == [location]


def test_s3_joins_more_pieces_than_an_upload_has_parts(bucket: str, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(multipart, "MAX_PARTS", 2)
    data = write_pieces(f"{bucket}/work", [5 << 20, (5 << 20) + 1, 5 << 20, 7])
    storage.assemble(f"{bucket}/work", f"{bucket}/a")
    assert storage.read(f"{bucket}/a") == data and storage.stat(f"{bucket}/a").version.endswith("-2")
    storage.remove(next(storage.walk(f"{bucket}/work")).location)
    with pytest.raises(NotFoundError, match="lacks the piece at byte 0"):
        storage.assemble(f"{bucket}/work", f"{bucket}/b")


@given(st.lists(st.integers(0, 100) | st.integers(0, 40 << 20)))
def test_parts_keep_to_the_limits_of_s3(sizes: list[int]) -> None:
    parts = list(multipart.cut([multipart.Range(str(at), 0, size) for at, size in enumerate(sizes)], 8 << 20))
    assert all(5 << 20 <= sum(each.stop - each.start for each in part) < 13 << 20 for part in parts[:-1])
    ends = [0] * len(sizes)
    for location, start, stop in itertools.chain(*parts):
        at = int(location)
        assert ends[: at + 1] == [*sizes[:at], start]
        ends[at] = stop
    assert ends == sizes


@pytest.mark.parametrize("size", [0, 9, 6 << 20])
def test_a_link_outlives_its_source(folder: str, tmp_path: Path, size: int) -> None:
    data = random.Random(0).randbytes(size)
    storage.write(f"{folder}/é +a", data)
    storage.write(f"{folder}/b", b"old")
    for location in (f"{folder}/b", f"{folder}/b", f"{tmp_path}/new/c"):
        storage.link(f"{folder}/é +a", location)
    storage.remove(f"{folder}/é +a")
    assert storage.read(f"{folder}/b") == storage.read(f"{tmp_path}/new/c") == data
    assert storage.is_remote(folder) or os.stat(f"{folder}/b").st_nlink == 2
    with pytest.raises(NotFoundError):
        storage.link(f"{folder}/é +a", f"{folder}/d")


def test_a_disk_without_hard_links_gets_copies(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    def refuse(source: str, path: str) -> None:
        raise OSError(errno.EPERM, "Operation not permitted")

    monkeypatch.setattr(os, "link", refuse)
    data = write_pieces(f"{tmp_path}/work", [3, 4])
    storage.assemble(f"{tmp_path}/work", f"{tmp_path}/a")
    storage.link(f"{tmp_path}/a", f"{tmp_path}/b")
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == dict.fromkeys(["work", "a", "b"], data)


def test_transfers_report_as_they_go(folder: str) -> None:
    calls: list[None] = []
    for least, transfer in [
        (3, lambda: storage.write(f"{folder}/a", bytes(33 << 20))),
        (3, lambda: storage.read(storage.stat(f"{folder}/a"))),
        (1, lambda: list(storage.walk(folder))),
    ]:
        calls.clear()
        with storage.reporting(lambda: calls.append(None)):
            transfer()
        assert len(calls) >= (100 if least > 1 and storage.is_remote(folder) else least)
    calls.clear()
    storage.read(f"{folder}/a")
    assert not calls


def test_a_scratch_file_is_atomic_but_not_synced(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.delattr(os, "fsync")
    with storage.create(f"{tmp_path}/a", durable=False) as file:
        file.write(b"data")
        assert not storage.exists(f"{tmp_path}/a")
    assert storage.read(f"{tmp_path}/a") == b"data"


def test_only_a_dead_writers_temporary_file_is_cleared(tmp_path: Path) -> None:
    script = "import os, sys; from tokenmill import storage\nwith storage.create(sys.argv[1]): os._exit(0)"
    subprocess.run([sys.executable, "-c", script, tmp_path / "dead"], check=True)
    with storage.create(str(tmp_path / "alive")):
        assert len(os.listdir(tmp_path)) == 2
        storage.clear_temporary(str(tmp_path))
    assert os.listdir(tmp_path) == ["alive"]


@pytest.mark.parametrize(
    ("code", "kind", "message"),
    [(errno.ENOSPC, StorageError, "Free some space"), (errno.EIO, TransientError, "Input/output error")],
)
def test_a_failing_disk(tmp_path: Path, monkeypatch: pytest.MonkeyPatch, code: int, kind: type, message: str) -> None:
    def fail(descriptor: int) -> None:
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(StorageError, match=f"Cannot write {tmp_path}/a: .*{message}") as caught:
        storage.write(str(tmp_path / "a"), b"x")
    assert type(caught.value) is kind and os.listdir(tmp_path) == []
