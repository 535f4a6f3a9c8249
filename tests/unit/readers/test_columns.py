import datetime
import gzip
from pathlib import Path

import pyarrow as pa
import pytest

from tests.support.inputs import as_arrow, as_parquet, read, saved
from tokenmill.errors import InputError

both_formats = pytest.mark.parametrize(("name", "write"), [("a.parquet", as_parquet), ("a.arrow", as_arrow)])
KINDS = [pa.string(), pa.large_string(), pa.string_view(), pa.binary(), pa.dictionary(pa.int8(), pa.string())]


@both_formats
@pytest.mark.parametrize("kind", KINDS, ids=str)
def test_every_kind_of_string_column(tmp_path: Path, name: str, write, kind: pa.DataType) -> None:
    texts = ["", "", "é", "a text that is too long to be inlined", None, "é", ""]
    days = [datetime.date(2024, 1, day) for day in range(1, 8)]
    table = pa.table({"text": pa.array(texts).cast(kind), "day": days})
    result = read(saved(tmp_path, name, write(table)), keep=["day"])
    assert result.texts == texts[:4] + texts[5:]
    assert [row["day"] for row in result.kept] == days[:4] + days[5:]
    assert result.rejects == {5: 'the field "text" is null, not a string.'}


@both_formats
def test_a_character_split_between_rows_is_not_utf8(tmp_path: Path, name: str, write) -> None:
    column = pa.array([b"a", b"b\xc3", b"\xa9c", b"d"]).view(pa.string())
    result = read(saved(tmp_path, name, write(pa.table({"text": column}))))
    assert (result.texts, list(result.rejects)) == (["a", "d"], [2, 3])


@both_formats
def test_no_rows_and_wrong_types(tmp_path: Path, name: str, write) -> None:
    assert read(saved(tmp_path, name, write(pa.table({"text": pa.array([], pa.string())})))).texts == []
    with pytest.raises(InputError, match='"text" holds int64, not text'):
        read(saved(tmp_path, name, write([{"text": 1}])))
    with pytest.raises(InputError, match="Decompress it"):
        read(saved(tmp_path, f"{name}.gz", gzip.compress(write([{"text": "a"}]))))


@both_formats
def test_a_chat_does_not_gain_the_fields_of_other_rows(tmp_path: Path, name: str, write) -> None:
    rows = [{"messages": [{"arguments": {"city": "Oslo"}}]}, {"messages": [{"arguments": {"unit": "C"}}, {"a": 1}]}]
    assert read(saved(tmp_path, name, write(rows)), chat=True).rows == rows


def test_a_huge_record_is_refused_from_the_footer(tmp_path: Path) -> None:
    path = saved(tmp_path, "a.parquet", as_parquet([{"text": "a"}, {"text": "x" * 20_000_000}], row_group_size=1))
    with pytest.raises(InputError, match="in row group 2, a record is larger than 1,000 bytes"):
        read(path, max_record_size=1000)


def test_row_groups_are_grouped_up_to_the_shard_size(tmp_path: Path) -> None:
    rows = [{"text": f"{number:01000}"} for number in range(100)]
    path = saved(tmp_path, "a.parquet", as_parquet(rows, row_group_size=10, compression="none", write_statistics=False))
    result = read(path, shard_size=35_000)
    assert result.texts == [row["text"] for row in rows]
    assert [shard.size // 10_000 for shard in result.shards] == [3, 3, 3, 1]
    assert all(shard.splittable for shard in result.shards)
    assert [shard.splittable for shard in read(path, shard_size=5000).shards] == [False] * 10
