import datetime
import gzip
from pathlib import Path

import pyarrow as pa
import pytest

from tests.support.inputs import as_arrow, as_jsonl, as_parquet, read, saved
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


def json_column(*texts: str | None) -> pa.Array:
    return pa.array(texts, pa.json_())


def in_lists(items: pa.Array) -> pa.Array:
    return pa.ListArray.from_arrays(range(len(items) + 1), items)


@both_formats
def test_a_text_of_type_json_is_decoded(tmp_path: Path, name: str, write) -> None:
    table = pa.table({"text": json_column('"a\\n\\"b\\""', "[1]", None, "{", '"\\ud83d"', '"é"'), "n": range(6)})
    result = read(saved(tmp_path, name, write(table)), keep=["n"])
    assert (result.texts, result.kept) == (['a\n"b"', "é"], [{"n": 0}, {"n": 5}])
    assert "is a list" in result.rejects[2] and "is null" in result.rejects[3]
    assert "of type JSON" in result.rejects[4] and "of type JSON" in result.rejects[5]


@both_formats
def test_paths_lead_into_json_and_kept_json_is_as_from_jsonl(tmp_path: Path, name: str, write) -> None:
    meta = json_column('{"body":"one"}', '{"body":"t\\u00e9","n":1,"x":NaN}')
    deep = in_lists(pa.StructArray.from_arrays([json_column('"a"', "12")], ["v"]))
    path = saved(tmp_path, name, write(pa.table({"meta": meta, "deep": deep, "tag": json_column('"x"', None)})))
    result = read(path, text_field="meta.body", keep=["meta.n", "deep", "tag"])
    assert result.texts == ["one", "té"]
    assert result.kept == [
        {"meta.n": None, "deep": '[{"v": "a"}]', "tag": "x"},
        {"meta.n": 1, "deep": '[{"v": 12}]', "tag": None},
    ]
    assert read(path, text_field="deep.0.v").texts == ["a"]
    with pytest.raises(InputError, match=r'"meta\.m" to keep'):
        read(path, text_field="meta.body", keep=["meta.m"])


@both_formats
def test_chats_decode_json_at_any_depth_and_keep_its_nulls(tmp_path: Path, name: str, write) -> None:
    arguments = pa.StructArray.from_arrays([json_column('"noon"', "12", None)], ["when"])
    calls = in_lists(pa.StructArray.from_arrays([arguments], ["arguments"]))
    tools = pa.MapArray.from_arrays(range(4), ["f"] * 3, json_column('{"default":null}', "[]", None))
    rows = read(saved(tmp_path, name, write(pa.table({"calls": calls, "tools": tools}))), chat=True).rows
    assert [row["calls"] for row in rows] == [[{"arguments": each}] for each in ({"when": "noon"}, {"when": 12}, {})]
    assert [row["tools"] for row in rows] == [{"f": {"default": None}}, {"f": []}, {"f": None}]


@both_formats
def test_a_chat_shows_its_images_without_their_bytes(tmp_path: Path, name: str, write) -> None:
    image, arguments = {"bytes": bytes(5000), "path": None}, {"bytes": "12", "path": "a"}
    rows = [{"images": [image], "audio": image, "arguments": arguments}, {"images": [], "audio": None}]
    path = saved(tmp_path, name, write(rows))
    expected = [{"images": [{}], "audio": {}, "arguments": arguments}, {"images": []}]
    assert read(path, chat=True, max_record_size=1000).rows == expected
    keeping = read(path, chat=True, keep=["audio"])
    assert (keeping.rows, keeping.kept) == (expected, [{"audio": image}, {"audio": None}])


@both_formats
def test_a_record_weighs_its_text_and_kept_bytes(tmp_path: Path, name: str, write) -> None:
    columns = {
        "word": pa.array(["é", None, "abc"]).dictionary_encode(),
        "vector": pa.array([[1.0, 2.0], None, []], pa.list_(pa.float32())),
        "pair": pa.array([[1, 2]] * 3, pa.list_(pa.int16(), 2)),
        "deep": pa.array([{"tags": ["a", "bc"], "ok": True}, {"tags": [], "ok": None}, {"tags": ["d"], "ok": False}]),
        "map": pa.array([[("k", "vv")], [], [("a", ""), ("b", "c")]], pa.map_(pa.string(), pa.string())),
    }
    path = saved(tmp_path, name, write(pa.table({"text": ["", "a", "bb"], **columns})))
    plain = read(path).weights
    assert plain == [16, 17, 18]
    extra = {each: [a - b for a, b in zip(read(path, keep=[each]).weights, plain, strict=True)] for each in columns}
    assert extra == {"word": [2, 0, 3], "vector": [8, 0, 0], "pair": [4, 4, 4], "deep": [4, 1, 2], "map": [3, 0, 3]}


@pytest.mark.extended
@pytest.mark.parametrize("suffix", ["parquet", "arrow"])
def test_files_that_datasets_wrote_give_what_their_jsonl_gives(tmp_path: Path, suffix: str) -> None:
    import datasets

    def chat(content: object, arguments: dict) -> list[dict]:
        call = {"type": "function", "function": {"name": "at", "arguments": arguments}}
        return [{"role": "user", "content": content}, {"role": "assistant", "content": "", "tool_calls": [call]}]

    rows = [
        {"text": 'Say "é"\n', "meta": {"body": "one"}, "messages": chat("Two\nlines", {"when": "noon"})},
        {"text": ["a"], "meta": {"body": "t/wo", "n": 1}, "messages": chat([{"text": "Hi"}], {"when": 12, "x": None})},
    ]
    lines = saved(tmp_path, "a.jsonl", as_jsonl(rows))
    dataset = datasets.Dataset.from_json(str(lines), cache_dir=str(tmp_path / "cache"))
    assert str(dataset.data.schema).count("arrow.json") >= 3
    path = tmp_path / f"saved.{suffix}"
    (dataset.to_parquet if suffix == "parquet" else dataset.save_to_disk)(path)
    for options in ({"chat": True}, {"keep": ["meta"]}, {"text_field": "meta.body", "keep": ["meta.n", "messages"]}):
        given, expected = read(path, **options), read(lines, **options)
        assert (given.texts, given.rows, given.kept) == (expected.texts, expected.rows, expected.kept)
        assert given.rejects == expected.rejects and given.lines
