import gzip
import os
from pathlib import Path

import pytest

from tests.support.inputs import as_parquet, read, saved
from tokenmill import layout, storage
from tokenmill.errors import InputError, NotFoundError, StorageError
from tokenmill.storage import Entry
from tokenmill_worker import readers
from tokenmill_worker.readers.shards import MAX_SLICES

RECORD = '{"text": "a"}\n'


def make(folder: Path, *names: str) -> None:
    for name in names:
        saved(folder, name, RECORD if ".json" in name.lower() else "a")


def names(folder: Path, locations) -> list[str]:
    return [os.path.relpath(location, folder) for location in locations]


def test_a_folder_gives_its_data_and_reports_the_rest(tmp_path: Path) -> None:
    data = ["B.JSONL", "a.txt", "a/state.json", "a/z.jsonl", "license.jsonl", "readme_pairs.jsonl", "shards/b.jsonl"]
    make(
        tmp_path,
        *data,
        "README.md",
        "LICENSE",
        "dataset_info.json",
        "state.json",
        ".git/a.txt",
        "._a.txt",
        "a.png",
        "out/pages/0123456789abcdef-shards-000000.json",
    )
    make(
        tmp_path, "old/manifest.json", "old/rejected.jsonl", "old/shards/0123456789abcdef.json", "old/parquet/a.parquet"
    )
    saved(tmp_path, "old/parquet/export.json", layout.dump({"id": "0"}))
    make(tmp_path, "exported/a.parquet")
    saved(tmp_path, "old/plan.json", layout.dump({"id": "0"}))
    saved(tmp_path, "exported/export.json", layout.dump({"id": "0"}))
    result = read(tmp_path, out=str(tmp_path / "out"))
    assert names(tmp_path, result.files) == data
    assert dict(zip(names(tmp_path, result.skipped), result.skipped.values(), strict=True)) == {
        **dict.fromkeys(["README.md", "LICENSE", "dataset_info.json", "state.json"], "a description, not data"),
        **dict.fromkeys([".git", "._a.txt"], "hidden"),
        **dict.fromkeys(["out/pages", "exported", "old/plan.json", "old/manifest.json"], "tokenmill's output"),
        **dict.fromkeys(["old/rejected.jsonl", "old/shards", "old/parquet"], "tokenmill's output"),
        "a.png": "not a known data format",
    }


@pytest.mark.parametrize(
    ("pattern", "found"),
    [
        ("*.jsonl", ["a.jsonl"]),
        ("**/*.jsonl", ["[x]/c.jsonl", "a.jsonl", "sub/b.jsonl"]),
        ("*", ["[x]/c.jsonl", "a.jsonl", "sub/b.jsonl"]),
        ("s?b", ["sub/b.jsonl"]),
        ("**/*.py", ["sub/deep/m.py"]),
        ("**/README.md", ["README.md"]),
        ("README.md", ["README.md"]),
        (".*/*.jsonl", [".cache/d.jsonl"]),
        ("[x]", ["[x]/c.jsonl"]),
        ("[x]/*.jsonl", ["[x]/c.jsonl"]),
    ],
)
def test_patterns(tmp_path: Path, pattern: str, found: list[str]) -> None:
    make(tmp_path, "a.jsonl", "README.md", "sub/b.jsonl", "sub/deep/m.py", "[x]/c.jsonl", ".cache/d.jsonl")
    assert names(tmp_path, read(tmp_path / pattern).files) == found


def test_the_order_given_is_kept_and_no_file_comes_twice(tmp_path: Path) -> None:
    make(tmp_path, "a.jsonl", "b.jsonl")
    result = read(tmp_path / "b.jsonl", tmp_path)
    assert names(tmp_path, result.files) == ["b.jsonl", "a.jsonl"]
    assert result.skipped == {str(tmp_path / "b.jsonl"): "the same file as an earlier input"}


def test_a_star_that_the_shell_expanded_gives_what_the_folder_gives(tmp_path: Path) -> None:
    make(tmp_path, "a.jsonl", "README.md", "out/manifest.json")
    saved(tmp_path, "out/plan.json", layout.dump({"id": "0"}))
    assert names(tmp_path, read(*tmp_path.iterdir(), out=str(tmp_path / "out")).files) == ["a.jsonl"]


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        ("*.parquet", r"No file matches .*\*\.parquet"),
        ("missing.jsonl", "missing.jsonl does not exist"),
        ("code", r"code has no data file \(m.py: not a known data format\)"),
    ],
)
def test_each_input_must_give_a_file(tmp_path: Path, pattern: str, message: str) -> None:
    make(tmp_path, "a.jsonl", "code/m.py")
    with pytest.raises(InputError, match=message):
        read(tmp_path / "a.jsonl", tmp_path / pattern)


def test_links_are_followed_once_and_a_broken_one_is_an_error(tmp_path: Path) -> None:
    make(tmp_path, "blobs/0.jsonl", "data/a.jsonl")
    (tmp_path / "data/b.jsonl").symlink_to("../blobs/0.jsonl")
    (tmp_path / "data/loop").symlink_to(".")
    assert names(tmp_path, read(tmp_path / "data").files) == ["data/a.jsonl", "data/b.jsonl"]
    (tmp_path / "blobs/0.jsonl").unlink()
    with pytest.raises(NotFoundError, match=r"b\.jsonl is a link to a file that does not exist"):
        read(tmp_path / "data")


def test_a_file_that_many_paths_lead_to_is_read_once(tmp_path: Path) -> None:
    make(tmp_path, "v1/a.jsonl", "v1/b.jsonl", "v2/a.jsonl", "v2/c.jsonl")
    (tmp_path / "latest").symlink_to("v1")
    (tmp_path / "z.jsonl").symlink_to("v2/a.jsonl")
    (tmp_path / "v2/b.jsonl").hardlink_to(tmp_path / "v1/b.jsonl")
    result = read(tmp_path)
    assert names(tmp_path, result.files) == ["latest/a.jsonl", "latest/b.jsonl", "v2/a.jsonl", "v2/c.jsonl"]
    assert names(tmp_path, result.skipped) == ["v1/a.jsonl", "v1/b.jsonl", "v2/b.jsonl", "z.jsonl"]
    assert len(read(tmp_path / "v1/a.jsonl", tmp_path / "latest/a.jsonl").texts) == 1


@pytest.mark.parametrize("name", ["a.jsonl.gz", "a.parquet", "a.txt"])
def test_the_same_data_in_two_forms_asks_for_a_pattern(tmp_path: Path, name: str) -> None:
    make(tmp_path, "a.jsonl", "a.k.jsonl", "a/b.jsonl")
    saved(
        tmp_path,
        name,
        {"a.txt": b"a", "a.parquet": as_parquet([{"text": "a"}])}.get(name) or gzip.compress(RECORD.encode()),
    )
    for given in ([tmp_path], [tmp_path / "a.*"], sorted(tmp_path.iterdir())):
        with pytest.raises(InputError, match=rf"/a\.jsonl and .*/{name} may hold the same data.*/\*\.jsonl'"):
            read(*given)
    assert len(read(tmp_path / "*.jsonl").texts) == 2
    assert len(read(tmp_path / "*.jsonl", tmp_path / f"*{name[1:]}").texts) == 3


def test_no_folder_is_ours_by_its_name(tmp_path: Path) -> None:
    data = ["parquet/a.jsonl", "raw/a.jsonl", "shards/a.jsonl"]
    make(tmp_path, *data)
    assert names(tmp_path, read(tmp_path, out=str(tmp_path / "raw")).files) == data
    make(tmp_path, "shards/0123456789abcdef-000000-000.json")
    saved(tmp_path, "plan.json", layout.dump({"id": "0"}))
    assert names(tmp_path, read(tmp_path, out=str(tmp_path)).files) == data


def test_a_pipe_is_refused_without_waiting_for_it(tmp_path: Path) -> None:
    os.mkfifo(tmp_path / "a.jsonl")
    with pytest.raises(StorageError, match="is a pipe"):
        read(tmp_path / "a.jsonl")


@pytest.mark.slow
def test_small_files_share_shards_and_batches(tmp_path: Path) -> None:
    count = MAX_SLICES + 5
    for number in range(count):
        (tmp_path / f"{number:05}.txt").write_text(str(number))
    result = read(tmp_path)
    assert result.texts == list(map(str, range(count)))
    assert names(tmp_path, result.files) == [f"{number:05}.txt" for number in range(count)]
    assert [len(shard.slices) for shard in result.shards] == [MAX_SLICES, 5]
    assert len(list(readers.read_shard(result.shards[0], readers.ReadOptions()))) < 20


@pytest.mark.slow
@pytest.mark.parametrize(
    ("terabytes", "given", "megabytes"),
    [(0.01, None, 64), (1, None, 64), (2, None, 192), (8.5, None, 1024), (2, 64, 64)],
)
def test_the_default_shard_grows_with_a_very_large_input(terabytes: float, given: int | None, megabytes: int) -> None:
    # Compressed files are grouped without being opened.
    count = int(terabytes * 1e12 / 64e6)
    entries = (Entry(f"/data/{number}.jsonl.gz", 64_000_000, "1") for number in range(count))
    sizes = [shard.size for shard in readers.cut_shards(entries, readers.ReadOptions(), given and given * 10**6)]
    assert set(sizes[:-1]) == {megabytes * 10**6} and sum(sizes) == count * 64_000_000


def test_a_grown_shard_is_cut_into_parts(tmp_path: Path) -> None:
    with open(path := tmp_path / "a.jsonl", "wb") as sparse:
        sparse.truncate(1_024_000_000_000)
    shards = list(readers.cut_shards([storage.stat(str(path))], readers.ReadOptions(), None))
    assert (len(shards), {shard.splittable for shard in shards}) == (8000, {False})


def test_only_a_first_slice_continues_and_compressed_files_stay_whole(tmp_path: Path) -> None:
    for name, data in {"a.jsonl": RECORD, "b.jsonl": RECORD * 8, "c.jsonl": RECORD}.items():
        saved(tmp_path, name, data)
    saved(tmp_path, "d.jsonl.gz", gzip.compress(RECORD.encode() * 9000))
    shards = read(tmp_path, shard_size=50).shards
    assert [[piece.start for piece in shard.slices] for shard in shards] == [[0], [0], [38], [76, 0], [0]]
    assert [shard.splittable for shard in shards] == [True, True, True, True, False]
