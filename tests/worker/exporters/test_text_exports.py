"""Texts and columns go out as they came, as JSONL or beside the ids, and can come back."""

import json
from base64 import b64encode
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.chats import CHATML, assistant, user
from tests.support.cli import tokenmill
from tests.support.datasets import Steps, documents, export, jsonl, saved, sentences, tokenize
from tests.support.inputs import as_parquet
from tokenmill import open_dataset
from tokenmill.errors import DatasetError, InputError, UsageError
from tokenmill.jobs import ExportSpec, FilterSpec, MixSpec
from tokenmill_worker.exporters.json_values import json_lines

AWKWARD = ["", " ", 'A "b" \\ c\n\r\t\0\x1f\x7f', "  Café\u0301 ▁ＡＢ 語🦙\u2028", "<s></s>[SEP]", "\\n"]
NESTED = [
    {"text": "a", "id": 2**70, "meta": {"b": [1, None, {"c": "é\n"}], "a": {}}, "any": [1, 2], "labels": 0.5},
    {"text": "b", "id": 1, "meta": {}, "any": "[1, 2]", "labels": 1.0},
    {"text": "c", "id": "1", "meta": None, "any": '"quoted"', "labels": None},
    {"text": "d", "id": 1.5, "meta": {"x": True}, "any": False, "labels": -2.0},
]


def read_jsonl(folder: Path, split: str = "train") -> list[dict]:
    files = sorted(folder.glob(f"{split}*.jsonl"))
    return [json.loads(line) for path in files for line in path.read_bytes().splitlines()]


def same_json(one, other) -> bool:
    """Unlike `==`, this tells 1 from 1.0 and from true, and minds the order of keys."""
    return json.dumps(one) == json.dumps(other)


@given(st.lists(st.tuples(st.text() | st.none(), st.text(), st.floats(allow_infinity=False)), min_size=2), st.text())
def test_lines_are_what_pythons_json_reads(values, name):
    rows = [{f"{name}1": maybe, "text": text, "x": number} for maybe, text, number in values]
    schema = pa.schema({f"{name}1": pa.string(), "text": pa.large_string(), "x": pa.float64()})
    *lines, end = json_lines(None, pa.Table.from_pylist(rows, schema).slice(1)).tobytes().split(b"\n")
    expected = [row | {"x": row["x"] if row["x"] == row["x"] else None} for row in rows[1:]]
    assert not end and same_json(list(map(json.loads, lines)), expected)


@pytest.mark.slow
@pytest.mark.parametrize("model", ["gpt-2", "llama-spm", "bert-bge", "nomic-bert-moe"])
def test_text_goes_out_and_comes_back(tmp_path, model):
    texts = [*AWKWARD, *sentences(40)]
    tokenize(
        saved(tmp_path / "a.jsonl", jsonl({"text": it} for it in texts)), tmp_path / "first", model, shard_size=999
    )
    export(tmp_path / "first", tmp_path / "out", "jsonl")
    assert read_jsonl(tmp_path / "out") == [{"text": text} for text in texts]
    assert tokenize(f"{tmp_path}/out", tmp_path / "again", model)["skipped"]["count"] == 1
    assert documents(tmp_path / "again") == documents(tmp_path / "first")

    export(tmp_path / "first", tmp_path / "cut", "jsonl", shuffle=1, split=0.3, part_size=2000)
    export(tmp_path / "first", tmp_path / "ids", "parquet", shuffle=1, split=0.3, text=True)
    sides = [[row["text"] for row in read_jsonl(tmp_path / "cut", side)] for side in ("train", "validation")]
    assert sorted(sides[0] + sides[1]) == sorted(texts)
    assert sides == [
        pq.read_table(tmp_path / f"ids/{side}.parquet")["text"].to_pylist() for side in ("train", "validation")
    ]


@pytest.mark.parametrize("shard_size", [None, 100])
def test_json_values_come_out_as_they_came_whatever_steps_came_between(tmp_path, shard_size):
    path = saved(tmp_path / "a.jsonl", jsonl([*NESTED, {**NESTED[0], "text": "goes"}]))
    tokenize(path, tmp_path / "a", keep=("*",), shard_size=shard_size)
    dataset = open_dataset(tmp_path / "a")
    assert dataset.schema.field("any").type == pa.string()
    assert dataset.column("any").tolist()[:4] == ["[1, 2]", "[1, 2]", '"quoted"', "false"]
    assert [dataset.kept(index)["any"] for index in range(3)] == ["[1, 2]", "[1, 2]", '"quoted"']

    Steps(FilterSpec(f"{tmp_path}/a", out=f"{tmp_path}/b", where="text <> 'goes' AND id <> ''")).begin().complete()
    Steps(MixSpec(f"{tmp_path}/b", out=f"{tmp_path}/c", weights=(1,))).begin().complete()
    tokenize(f"{tmp_path}/c", tmp_path / "d", "llama-spm")
    export(tmp_path / "d", tmp_path / "out", "jsonl", shuffle=0)
    assert same_json(sorted(read_jsonl(tmp_path / "out"), key=lambda row: row["text"]), NESTED)


def test_records_need_not_have_the_same_fields(tmp_path):
    rows = [{"text": "a"}, {"text": "b", "x": [1]}, {"text": "c"}, {"text": "d", "y": 1}]
    files = [saved(tmp_path / "in" / f"{number}.jsonl", jsonl([row])) for number, row in enumerate(rows)]
    saved(tmp_path / "in" / "4.txt", b"e")
    expected = [{"x": None, "y": None} | row for row in [*rows, {"text": "e"}]]
    for name, shard_size in (("together", None), ("apart", 20)):
        assert tokenize(f"{tmp_path}/in", tmp_path / name, keep=("*",), shard_size=shard_size)["kept"] == ["x", "y"]
        assert open_dataset(tmp_path / name).kept(0) == {"x": None, "y": None}
        assert open_dataset(tmp_path / name).column("x").tolist() == [None, "[1]", None, None, None]
        Steps(FilterSpec(f"{tmp_path}/{name}", out=f"{tmp_path}/{name}-2", where="length > 0")).begin().complete()
        export(tmp_path / f"{name}-2", tmp_path / f"{name}-out", "jsonl")
        assert read_jsonl(tmp_path / f"{name}-out") == expected
    assert tokenize(files[0], tmp_path / "bare", keep=("*",))["kept"] == []


def test_parquets_types_become_json(tmp_path):
    moment = datetime(2026, 1, 2, 3, 4, 5, tzinfo=UTC)
    columns = {
        "text": (pa.array(["a"]), "a"),
        "kind": (pa.array(["x"]).dictionary_encode(), "x"),
        "large": (pa.array([2**64 - 1], pa.uint64()), 2**64 - 1),
        "half": (pa.array([0.5], pa.float16()), 0.5),
        "nan": (pa.array([[float("nan")]]), [None]),
        "price": (pa.array([Decimal("1.25")]), 1.25),
        "data": (pa.array([b"\xff\0"]), b64encode(b"\xff\0").decode()),
        "day": (pa.array([date(2026, 1, 2)]), "2026-01-02"),
        "when": (pa.array([{"at": [moment]}]), {"at": ["2026-01-02 03:04:05.000000Z"]}),
        "fine": (pa.array([1], pa.timestamp("ns")), "1970-01-01 00:00:00.000000001"),
        "map": (pa.array([[("k", 1)]], pa.map_(pa.string(), pa.int8())), {"k": 1}),
        "vector": (pa.array([[1.0, 2.0]], pa.list_(pa.float32(), 2)), [1.0, 2.0]),
        "nothing": (pa.nulls(1), None),
    }
    path = saved(tmp_path / "a.parquet", as_parquet(pa.table({name: it[0] for name, it in columns.items()})))
    tokenize(path, tmp_path / "a", keep=("*",))
    export(tmp_path / "a", tmp_path / "out", "jsonl")
    assert same_json(read_jsonl(tmp_path / "out"), [{name: it[1] for name, it in columns.items()}])


def test_chats_go_out_as_their_columns_alone(tmp_path):
    rows = [{"prompt": [user("Hi")], "chosen": [assistant("Yes")], "rejected": [assistant("No")], "text": "mine"}]
    path, options = (
        saved(tmp_path / "a.jsonl", jsonl(rows)),
        {"chat": True, "answer": "chosen", "chat_template": CHATML},
    )
    tokenize(path, tmp_path / "a", "qwen2", keep=("*",), format="jsonl", **options)
    assert same_json(read_jsonl(tmp_path / "a/jsonl"), rows)
    tokenize(path, tmp_path / "bare", "qwen2", **options)
    with pytest.raises(UsageError, match=r"columns alone.*keep='\*'"):
        export(tmp_path / "bare", tmp_path / "out", "jsonl")
    export(tmp_path / "a", tmp_path / "out", "jsonl", text=True)
    [row] = read_jsonl(tmp_path / "out")
    assert (row["text"], row["kept_text"], row["_line"]) == (open_dataset(tmp_path / "a").text(0), "mine", 1)


@pytest.mark.parametrize("shuffle", [None, 2])
def test_each_chunk_has_its_own_text_and_all_fall_on_their_records_side(tmp_path, shuffle):
    texts = [f"Page {number} SAYS: {text}" for number, text in enumerate(sentences(60))]
    path = saved(tmp_path / "a.jsonl", jsonl({"text": text, "_file": "mine"} for text in texts))
    tokenize(path, tmp_path / "whole", "bert-bge")
    tokenize(path, tmp_path / "chunks", "bert-bge", max_length=12, overlong="split", keep=("*",), shard_size=2000)
    lines = {}
    for name in ("whole", "chunks"):
        export(tmp_path / name, tmp_path / f"{name}-out", "parquet", text=True, split=0.3, shuffle=shuffle)
        sides = [pq.read_table(tmp_path / f"{name}-out/{side}.parquet").to_pylist() for side in ("train", "validation")]
        lines[name] = [{row["_line"] for row in side} for side in sides]
    assert lines["chunks"] == lines["whole"] and len(sides[1]) > 2 * len(lines["whole"][1])
    for row in sides[0] + sides[1]:
        assert row["text"] == texts[row["_line"] - 1][row["chunk_start"] : row["chunk_end"]]
        assert (row["_file"], row["kept__file"]) == (path, "mine")


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("npy", {"text": True}, "text=True adds columns"),
        ("parquet", {"text": True, "pack": 9}, "no one text"),
        ("jsonl", {"pack": 9}, "Use pack with parquet"),
        ("jsonl", {"labels": True}, "column of ids"),
        ("jsonl", {"eos_token": "a"}, "no delimiter"),
    ],
)
def test_options_that_do_not_fit_text_are_refused(tmp_path, name, options, message):
    tokenize(saved(tmp_path / "a.txt", b"a"), tmp_path / "a")
    with pytest.raises(UsageError, match=message):
        export(tmp_path / "a", tmp_path / "out", name, **options)
    assert not (tmp_path / "out").exists()


def test_chunks_that_come_back_from_files_are_refused_a_split(tmp_path):
    tokenize(saved(tmp_path / "a.jsonl", jsonl(sentences(50))), tmp_path / "chunks", max_length=8, overlong="split")
    export(tmp_path / "chunks", tmp_path / "files", "jsonl")
    tokenize(f"{tmp_path}/files", tmp_path / "again", keep=("*",))
    with pytest.raises(DatasetError, match="both sides"):
        export(tmp_path / "again", tmp_path / "out", "npy", split=0.5)


def test_an_unfinished_export_is_no_input(tmp_path):
    tokenize(saved(tmp_path / "a.txt", b"a"), tmp_path / "a")
    Steps(ExportSpec(f"{tmp_path}/a", out=f"{tmp_path}/out", format="jsonl")).begin()
    with pytest.raises(InputError, match="is an unfinished export"):
        tokenize(f"{tmp_path}/out", tmp_path / "again")


OLD = Path(__file__).parents[2] / "data" / "release-0.2.0"


@pytest.mark.parametrize("name", ["chunks", "embedded-chunks"])
def test_older_chunks_are_refused_a_split_also_after_a_step(tmp_path, name):
    Steps(MixSpec(str(OLD / name), out=f"{tmp_path}/mixed", weights=(1,))).begin().complete()
    for source in (OLD / name, tmp_path / "mixed"):
        with pytest.raises(DatasetError, match=r"older release.*Run `tokenmill (tokenize|embed)` again"):
            export(source, tmp_path / "out", "parquet", split=0.5)
    assert export(OLD / name, tmp_path / "out", "parquet")["documents"] == len(open_dataset(OLD / name))


def test_an_older_dataset_gives_out_only_text_that_it_knows(tmp_path):
    with pytest.raises(DatasetError, match="Tokenize its files again"):
        export(OLD / "uncased", tmp_path, "jsonl")
    assert "documents" in tokenmill("export", OLD / "text", "--out", tmp_path, "--format", "jsonl").stdout
    dataset = open_dataset(OLD / "text")
    assert [row["text"] for row in read_jsonl(tmp_path)] == list(map(dataset.text, range(len(dataset))))
