"""Kept columns count towards the end of a part."""

from pathlib import Path

from tests.support.datasets import documents, tokenize
from tests.support.inputs import as_parquet, saved
from tokenmill import open_dataset


def test_a_small_file_with_large_kept_columns_gives_many_parts(tmp_path: Path) -> None:
    rows = [{"text": f"{number:04}", "page": "x" * 9980} for number in range(100)]
    path = saved(tmp_path, "a.parquet", as_parquet(rows))
    assert path.stat().st_size < 100_000
    tokenize(str(path), tmp_path / "plain", shard_size=100_000)
    tokenize(str(path), tmp_path / "kept", shard_size=100_000, keep=("page",))
    plain, kept = open_dataset(tmp_path / "plain"), open_dataset(tmp_path / "kept")
    assert (len(plain.parts), len(kept.parts)) == (1, 10)
    assert documents(tmp_path / "kept") == documents(tmp_path / "plain")
    assert (kept.kept(99), kept.source(99)) == ({"page": "x" * 9980}, (str(path), 100))
