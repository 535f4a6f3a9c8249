"""`query` and `dataset.query`: what a SELECT sees, and what it may not."""

import json
import shutil
from pathlib import Path

import pyarrow as pa
import pytest

from tests.support.cli import tokenmill
from tests.support.datasets import contents, documents, jsonl, saved, sentences, tokenize
from tests.support.pages import ENGLISH, GERMAN
from tokenmill import open_dataset
from tokenmill.errors import DatasetError, InputError, LimitError, UsageError
from tokenmill_worker.text import signals

TEXTS = [*sentences(58), ENGLISH, GERMAN, "\x1b[2J two\nlines", ENGLISH]
LARGE = 2**53 + 1


@pytest.fixture(scope="module")
def folders(tmp_path_factory) -> list[Path]:
    root = tmp_path_factory.mktemp("query")
    tokenize(saved(root / "a.jsonl", jsonl(TEXTS[:60])), root / "a", keep=("id",), shard_size=2000)
    rows = [{"text": text, "id": LARGE, "score": 0.5} for text in TEXTS[60:]]
    tokenize(saved(root / "b.jsonl", jsonl(rows)), root / "b", keep=("id", "score"))
    return [root / "a", root / "b"]


def rows(folders: list[Path], sql: str) -> list[tuple]:
    return list(zip(*(column.to_pylist() for column in open_dataset(folders).query(sql).columns), strict=True))


def test_a_query_sees_every_document_in_order(folders):
    a, b = map(str, folders)
    places = [(f"{a}.jsonl", line, a) for line in range(1, 61)] + [(f"{b}.jsonl", line, b) for line in (1, 2)]
    assert rows(folders, "SELECT _file, _line, _dataset FROM documents") == places
    columns = TEXTS, map(len, documents(folders)), [*range(60), LARGE, LARGE], [None] * 60 + [0.5] * 2
    assert rows(folders, "SELECT text, length, id, score FROM documents") == list(zip(*columns, strict=True))


def test_a_sum_of_tokens_is_an_integer(folders):
    lengths = list(map(len, documents(folders)))
    sql = "SELECT _language, sum(length) AS tokens FROM documents WHERE id > 57 AND _words > 9 GROUP BY 1 ORDER BY 1"
    answer = open_dataset(folders).query(sql)
    assert answer.to_pydict() == {"_language": ["de", "en"], "tokens": [lengths[59], 2 * lengths[58]]}
    assert answer["tokens"].type == pa.int64()


@pytest.mark.parametrize(
    ("sql", "right"),
    [
        ("SELECT count(*) FROM documents;", 62),
        ("SELECT count(*) FROM documents WHERE id > (SELECT min(id) FROM documents)", 61),
        ("SELECT count(*) FROM documents a JOIN documents b USING (text)", 64),
        ("SELECT count(*) FROM documents NATURAL JOIN (SELECT 0.5 AS score)", 2),
        ("SELECT count(*) FROM (DESCRIBE documents)", 4),
        ("SELECT count(DISTINCT d) FROM Documents d", 62),
        ("SELECT max(c) FROM documents d(a, b, c)", LARGE),
        ("SELECT max(#3) FROM documents", LARGE),
        ("SELECT max(d._LINE) FROM documents d, range(2)", 60),
        ("WITH hits AS (FROM documents WHERE text.contains('old mill')) SELECT count(*) FROM hits", 2),
    ],
)
def test_a_query_gets_each_column_and_each_scan_that_it_needs(folders, sql, right):
    assert rows(folders, sql) == [(right,)]


def test_only_what_is_named_is_worked_out(folders, tmp_path, monkeypatch):
    monkeypatch.delattr(signals.language, "identify")
    monkeypatch.delattr(signals.repeats, "measure")
    assert open_dataset(folders).query("SELECT * FROM documents").column_names == ["length", "text", "id", "score"]
    assert rows(folders, "SELECT _words FROM documents WHERE text LIKE '%lines'") == [(3,)]
    copy = shutil.copytree(folders[1], tmp_path / "copy")
    max(copy.glob("shards/*.tokens.npy")).unlink()
    assert rows([copy], "SELECT count(length), max(score) FROM documents") == [(2, 0.5)]
    with pytest.raises(DatasetError, match="is missing"):
        rows([copy], "SELECT text FROM documents")


@pytest.mark.parametrize(
    ("sql", "message"),
    [
        ("SELECT lenght FROM documents", "lenght.*columns are length, text, id, score, _file"),
        ("SELECT 1 FROM docs", "The table is documents"),
        ("SELEC 1", "one SELECT"),
        ("", "one SELECT"),
        ("SELECT 1; SELECT 2", "one SELECT"),
        ("COPY documents TO 'copy.csv'", "one SELECT"),
        ("SET memory_limit = '9GB'", "one SELECT"),
        ("FROM 'own.csv'", "cannot be used"),
        ("SELECT (SELECT content FROM read_text('own.csv'))", r"read_text\(\)"),
        ("FROM glob('*')", r"glob\(\)"),
        ("FROM query('SELECT 1')", r"query\(\)"),
    ],
)
def test_all_but_a_select_over_the_documents_is_refused(folders, tmp_path, monkeypatch, sql, message):
    monkeypatch.chdir(tmp_path)
    saved(tmp_path / "own.csv", b"a\n1\n")
    with pytest.raises(UsageError, match=message):
        rows(folders, sql)
    assert list(contents(tmp_path)) == ["own.csv"]


def test_a_failure_and_the_limits_have_errors_of_their_own(folders, monkeypatch):
    with pytest.raises(InputError, match="TRY"):
        rows(folders, "SELECT text::INTEGER FROM documents")
    monkeypatch.setattr("tokenmill_worker.table.query.MAX_RESULT_BYTES", 10**6)
    with pytest.raises(LimitError, match="Add a LIMIT"):
        rows(folders, "SELECT text FROM documents, range(1000000000)")
    monkeypatch.setattr("tokenmill_worker.table.database.MEMORY_LIMIT", "30MB")
    with pytest.raises(LimitError, match="approx_quantile"):
        rows(folders, "SELECT median(range) FROM range(100000000)")
    # A sort goes to the scratch folder.
    assert rows(folders, "FROM range(5000000) ORDER BY -range OFFSET 4999999") == [(0,)]


def test_the_command_prints_a_table_or_a_list_of_objects(folders):
    sql = "SELECT id, text, id * 1.5 AS more, DATE '2020-01-02' AS day FROM documents WHERE text LIKE '%lines'"
    [found] = json.loads(tokenmill("query", *folders, "--sql", sql, "--json").stdout)
    assert found == {"id": LARGE, "text": TEXTS[60], "more": pytest.approx(LARGE * 1.5), "day": "2020-01-02"}
    head, row = tokenmill("query", *folders, "--sql", sql).stdout.splitlines()
    assert head.split() == ["id", "text", "more", "day"]
    assert row.startswith(rf"{LARGE}  \x1b[2J two\nlines  ")
    assert tokenmill("query", *folders, "--sql", "FROM documents LIMIT 0", "--json").stdout == "[]\n"
