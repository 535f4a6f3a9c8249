"""Scans, stopped after every batch, against `query`."""

from pathlib import Path

import msgspec
import pyarrow as pa
import pyarrow.parquet
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.datasets import sentences, tokenize
from tokenmill import open_dataset, storage
from tokenmill_worker.table import documents, scans
from tokenmill_worker.table.database import connect
from tokenmill_worker.table.documents import DocumentTable
from tokenmill_worker.table.histograms import BINS, Histogram
from tokenmill_worker.table.scans import Histograms, LanguageCount, Search, phrase_condition
from tokenmill_worker.table.values import for_sql

COUNT = 200
TEXTS = [*sentences(COUNT - 2), "It's 100% so_so \\ -- ;", "Der Hund läuft über die Straße und bellt."]
COLUMNS = {
    "loss": pa.array([float("nan") if line % 9 == 0 else line / 10 for line in range(COUNT)], pa.float32()),
    'the "id"': pa.array([2**64 - 1 - line for line in range(COUNT)], pa.uint64()),
    "length": pa.array([None, *range(COUNT - 1)]),
    "name": pa.array(["x"] * COUNT),
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory: pytest.TempPathFactory) -> Path:
    work, rows = tmp_path_factory.mktemp("scanned"), pa.table({"text": TEXTS, **COLUMNS})
    for number in range(2):
        pyarrow.parquet.write_table(rows.slice(number * 120, 120), work / f"{number}.parquet")
    tokenize(f"{work}/*.parquet", work / "out", keep=tuple(COLUMNS), shard_size=1000)
    return work / "out"


@pytest.fixture
def table(folder: Path, monkeypatch: pytest.MonkeyPatch) -> DocumentTable:
    monkeypatch.setattr(documents, "BATCH_DOCUMENTS", 50)
    return DocumentTable(open_dataset(folder))


def run(scan, table: DocumentTable, *arguments):
    """A batch at a time, and through JSON between them. Returns the ended scan, and what each call gave."""
    results, shares = [], [0.0]
    while shares[-1] < 1:
        results.append(scan.advance(table, 0, *arguments))
        shares.append(scan.share_done(table))
        scan = msgspec.json.decode(msgspec.json.encode(scan), type=type(scan))
    assert shares == sorted(set(shares)) and len(results) >= 5
    return scan, results


def count(table: DocumentTable, where: str) -> int:
    return table.dataset.query(f"SELECT count(*) FROM documents WHERE {where}")[0][0].as_py()


@pytest.mark.parametrize("phrase", ["GRÖßE 42", "it's 100% so_so \\ --", "%", "no such words"])
def test_a_phrase_is_found_as_it_is_spelled_in_any_case(table: DocumentTable, phrase: str) -> None:
    scan, hits = run(Search(), table, phrase_condition(phrase))
    expected = [index for index, text in enumerate(TEXTS) if phrase.lower() in text.lower()]
    assert [index for some in hits for index in some] == expected and scan.found == len(expected)


def test_a_search_counts_on_past_the_hits_that_it_lists(table: DocumentTable, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(scans, "MAX_HITS", 70)
    scan, hits = run(Search(), table, "loss > 1")
    assert scan.found == count(table, "loss > 1") > sum(map(len, hits)) == 70


def test_a_search_reads_each_file_once(table: DocumentTable, monkeypatch: pytest.MonkeyPatch) -> None:
    read, map_file = [], storage.map_file
    monkeypatch.setattr(storage, "map_file", lambda location: read.append(location) or map_file(location))
    run(Search(), table, "loss > 1 AND text <> ''")
    assert len(read) == len(set(read)) > 0


def test_languages_are_those_of_a_query(table: DocumentTable) -> None:
    expected = table.dataset.query("SELECT _language, count(*) AS n FROM documents GROUP BY 1").to_pylist()
    assert run(LanguageCount(), table)[0].documents == {row["_language"]: row["n"] for row in expected}


def test_each_bin_holds_what_its_condition_finds(table: DocumentTable) -> None:
    columns = run(Histograms(), table)[0].columns
    assert {name: each.missing for name, each in columns.items()} == {"loss": 23, 'the "id"': 0, "kept_length": 1}
    assert (columns['the "id"'].high, str(columns["loss"].low)) == (2**64 - 1, "0.1")
    for name, histogram in columns.items():
        bins = histogram.bins(name)
        asked = ", ".join(f"count(*) FILTER ({each.where})" for each in bins)
        found = table.dataset.query(f"SELECT {asked} FROM documents").columns
        assert [each.documents for each in bins] == [column[0].as_py() for column in found]


DATABASE = connect()
NUMBERS = st.one_of(
    st.lists(values | st.none(), min_size=1, max_size=20).map(lambda items, kind=kind: pa.array(items, kind))
    for kind, values in [
        (pa.int8(), st.integers(-128, 127)),
        (pa.int64(), st.integers(-(2**63), 2**63 - 1)),
        (pa.uint64(), st.integers(2**64 - 50, 2**64 - 1)),
        (pa.float32(), st.integers(-30, 30).map(lambda tenths: tenths / 10)),
        (pa.float32(), st.floats(width=32)),
        (pa.float64(), st.floats()),
        (pa.float64(), st.integers(0, 40).map(lambda step: 1 + step * 2**-52)),
        (pa.decimal128(6, 2), st.decimals(-99, 99, places=2)),
    ]
)


@settings(max_examples=100)
@given(NUMBERS)
def test_any_numbers_fall_in_the_bins_that_sql_finds_them_in(values: pa.Array) -> None:
    histogram, column = Histogram(), for_sql(values)
    for step in (histogram.widen, histogram.count):
        step(column[:3])
        step(column[3:])
    bins = histogram.bins("x")
    assert sum(each.documents for each in bins) + histogram.missing == len(values) and len(bins) <= BINS + 1
    if bins:
        rows = DATABASE.from_arrow(pa.table({"x": column}))
        [found] = rows.aggregate(", ".join(f"count(*) FILTER ({each.where})" for each in bins)).fetchall()
        assert tuple(each.documents for each in bins) == found
