"""What a condition makes of each type of column, and the functions that it may call."""

from datetime import UTC, date, datetime

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.datasets import jsonl, saved, tokenize
from tokenmill import open_dataset
from tokenmill.errors import UsageError
from tokenmill_worker.table.condition import Condition
from tokenmill_worker.table.database import connect
from tokenmill_worker.table.documents import DocumentTable
from tokenmill_worker.table.values import for_sql

NAN = float("nan")
HALVES = pa.array(np.array([0.25, NAN, 0.75], np.float16))
COLUMNS = {
    "n": [1, 2, 3],
    "N": [7, 8, 9],
    "day": [date(2020, 1, 31), date(2021, 6, 1), None],
    "moment": [datetime(2020, 12, 31, 23, 30, tzinfo=UTC), None, datetime(2021, 1, 1, tzinfo=UTC)],
    "half": HALVES,
    "vector": pa.FixedSizeListArray.from_arrays(HALVES, 1),
    "meta": [{"score": 1.0, "all": [1.0]}, {"score": NAN, "all": [NAN]}, None],
    "scores": pa.array([[("a", NAN)], [("a", 2.0)], None], pa.map_(pa.string(), pa.float64())),
    "_line": [30, 20, 10],
}


@pytest.fixture(scope="module")
def table(tmp_path_factory) -> DocumentTable:
    folder = tmp_path_factory.mktemp("conditions")
    pyarrow.parquet.write_table(pa.table({"text": ["One", "two", "three"], **COLUMNS}), folder / "a.parquet")
    tokenize(f"{folder}/a.parquet", folder / "out", keep=tuple(COLUMNS))
    return DocumentTable(open_dataset(folder / "out"))


def verdicts(table: DocumentTable, sql: str) -> list[bool | None]:
    condition = Condition(connect(), table, sql)
    condition.check()
    [rows] = table.batches(table.dataset.parts[0])
    return condition.evaluate(rows).to_pylist()


@pytest.mark.parametrize(
    ("sql", "right"),
    [
        ("n + 1 - -1 = 4", [False, True, False]),
        ("N = 7", [True, False, False]),
        ("year(day) = 2020 AND strftime(day + 1, '%m') = '02'", [True, False, None]),
        ("date_trunc('year', moment) < DATE '2021-01-01'", [True, None, False]),
        ("age(day, DATE '2020-01-01') > INTERVAL 1 YEAR", [False, True, None]),
        ("text.lower() IN ['one']", [True, False, False]),
        ("half > 0.5", [False, None, True]),
        ("vector[1] > 0.5", [False, None, True]),
        ("meta.score > 0", [True, None, None]),
        ("meta.all[1] > 0", [True, None, None]),
        ("scores['a'] > 0", [None, True, None]),
        ("_line = 10 AND _file LIKE '%/a.parquet' AND _dataset LIKE '%/out'", [False, False, True]),
        ("formatReadableSize(n) = '2 bytes'", [False, True, False]),
        ("true", [True, True, True]),
    ],
)
def test_a_condition_gives_each_rows_verdict(table, sql, right):
    assert verdicts(table, sql) == right


def test_two_columns_that_differ_only_in_case_are_never_taken_for_each_other(table):
    with pytest.raises(UsageError, match="ignores case"):
        verdicts(table, "n < N")


def test_a_list_from_json_is_never_taken_for_its_text(tmp_path):
    rows = [{"text": "a", "tags": tags, "meta": {"n": len(tags)}} for tags in (["news", "sport"], ["port"], [])]
    tokenize(saved(tmp_path / "a.jsonl", jsonl(rows)), tmp_path / "out", keep=("tags", "meta"))
    table = DocumentTable(open_dataset(tmp_path / "out"))
    for sql in ("len(tags) = 2", "tags.len() = 2", "tags[1] = 'news'", "tags[1:1] = 'news'", "'port' IN tags"):
        with pytest.raises(UsageError, match="holds JSON text"):
            verdicts(table, sql)
    with pytest.raises(UsageError, match="holds JSON text"):
        table.dataset.query("SELECT length(d.tags) FROM documents d")
    assert verdicts(table, "'port' IN tags::JSON::VARCHAR[]") == [False, True, False]
    assert verdicts(table, "(meta->>'n') = '2'") == [True, False, False]
    assert verdicts(table, "len(tags::VARCHAR) = 2") == [False, False, True]


def without_nan(value):
    if isinstance(value, dict):
        return {name: without_nan(each) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map(without_nan, value))
    return value if value == value else None


NUMBERS = st.sampled_from([None, NAN, 0.5, float("inf")])
ROW = st.fixed_dictionaries(
    {
        "pair": st.none() | st.lists(NUMBERS, min_size=2, max_size=2),
        "named": st.none() | st.lists(st.tuples(st.just("a"), st.none() | st.lists(NUMBERS, max_size=2)), max_size=1),
    }
)


@given(st.lists(st.none() | st.lists(st.none() | ROW, max_size=2), max_size=4), st.integers(0, 2))
def test_a_nan_is_null_at_any_depth(rows, start):
    members = {"pair": pa.list_(pa.float32(), 2), "named": pa.map_(pa.string(), pa.list_(pa.float64()))}
    values = pa.array(rows, pa.list_(pa.struct(members)))[start:]
    assert for_sql(values).to_pylist() == without_nan(values.to_pylist())
