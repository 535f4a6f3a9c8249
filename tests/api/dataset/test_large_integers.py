"""An id above 2**53 comes back as it went in, beside floats and nulls, by every way of reading it."""

import json
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.cli import tokenmill
from tests.support.datasets import derive, export, jsonl, saved, tokenize
from tokenmill import open_dataset
from tokenmill.dataset.columns import concat, to_numpy
from tokenmill.errors import DatasetError
from tokenmill.jobs import FilterSpec, MixSpec

LARGE = 2**53 + 1


def with_ids(folder: Path, *files: list | pa.Array) -> Path:
    """A dataset with a file, and so a part, for each of these columns."""
    for number, ids in enumerate(files):
        if isinstance(ids, list):
            saved(folder / f"in/{number}.jsonl", jsonl({"text": "word " * 300, "id": each} for each in ids))
        else:
            (folder / "in").mkdir(parents=True, exist_ok=True)
            table = pa.table({"text": ["word " * 300] * len(ids), "id": ids})
            pyarrow.parquet.write_table(table, folder / f"in/{number}.parquet")
    tokenize(f"{folder}/in", folder / "out", keep=("id",), shard_size=1000)
    return folder / "out"


@given(st.lists(st.lists(st.integers(-(2**63), 2**63 - 1) | st.none()) | st.lists(st.just(0.5)), min_size=1))
def test_joined_batches_hold_the_values_that_they_were_given(batches):
    joined = to_numpy(concat([pa.table({"id": values}) for values in batches])["id"]).tolist()
    found = [json.loads(each) if isinstance(each, str) else each if each == each else None for each in joined]
    assert found == [value for values in batches for value in values]


def test_a_column_of_large_integers_and_fractions_holds_strings(tmp_path):
    source = with_ids(tmp_path, [LARGE], [0.5], [-LARGE])
    right = [str(LARGE), "0.5", str(-LARGE)]
    assert len(open_dataset(source).parts) == 3
    derive(MixSpec, [source], tmp_path / "joined")
    export(tmp_path / "joined", tmp_path / "export", "parquet")
    assert open_dataset(source).column("id").tolist() == right
    assert [str(open_dataset(source).kept(index)["id"]) for index in range(3)] == right
    assert pyarrow.parquet.read_table(tmp_path / "export/train.parquet")["id"].to_pylist() == right


def test_small_integers_and_fractions_are_floats(tmp_path):
    assert open_dataset(with_ids(tmp_path, [2**53 - 1], [0.5])).column("id").tolist() == [2**53 - 1, 0.5]


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ([LARGE], [0.5]),
        (pa.array([2**63], pa.uint64()), [-1]),
        (pa.array([Decimal(LARGE)], pa.decimal128(20, 0)), [0.5]),
        (pa.array([{"of": [LARGE]}]), pa.array([{"of": [0.5]}])),
    ],
)
def test_datasets_are_not_joined_in_a_type_that_would_change_an_id(tmp_path, one, other):
    derive(MixSpec, [with_ids(tmp_path / "a", one)], first := tmp_path / "copy")
    second = with_ids(tmp_path / "b", other)
    for pair in ((first, second), (second, first)):
        with pytest.raises(DatasetError, match=f'{first} and {second} .* column "id" .* largest integers'):
            open_dataset(pair)


def test_another_member_of_a_struct_may_become_a_float(tmp_path):
    rows = [{"key": LARGE, "score": 1}, {"key": 2, "score": 0.5}]
    folders = [with_ids(tmp_path / str(number), pa.array([row])) for number, row in enumerate(rows)]
    assert open_dataset(folders).column("id").tolist() == rows


def test_a_dataset_that_did_not_record_its_integers_is_never_rounded(tmp_path):
    old, other = with_ids(tmp_path / "a", [LARGE]), with_ids(tmp_path / "b", [0.5])
    manifest = json.loads((old / "manifest.json").read_text())
    del manifest["integer_bits"]
    (old / "manifest.json").write_text(json.dumps(manifest))
    with pytest.raises(DatasetError, match="largest integers"):
        open_dataset(old, other).column("id")
    with pytest.raises(DatasetError, match="largest integers"):
        derive(MixSpec, [old, other], tmp_path / "out")


@pytest.mark.parametrize(
    "ids",
    [
        pa.array([LARGE, None]),
        pa.array([2**64 - 1, None], pa.uint64()),
        pa.array([[LARGE, None], [1]]),
        pa.array([[LARGE], None], pa.list_(pa.int64(), 1)),
        pa.array([{"of": LARGE}, {"of": None}]),
    ],
)
def test_a_null_rounds_no_integer_beside_it(ids):
    assert to_numpy(pa.chunked_array([ids])).tolist() == ids.to_pylist()


def test_an_id_beside_a_null_is_exact_in_a_condition_and_in_show(tmp_path):
    source = with_ids(tmp_path, [LARGE - 1, None, LARGE])
    assert open_dataset(source).column("id").tolist() == [LARGE - 1, None, LARGE]
    assert derive(FilterSpec, [source], tmp_path / "one", where=f"id = {LARGE}")["documents"] == 1
    assert json.loads(tokenmill("show", tmp_path / "one", 0, "--json").stdout)["kept"] == {"id": LARGE}
