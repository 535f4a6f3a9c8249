"""`filter`: what a condition sees, and what it may not."""

import json
from collections import Counter
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet
import pytest

from tests.support.cli import tokenmill
from tests.support.datasets import Steps, contents, derive, documents, jsonl, saved, sentences, tokenize
from tests.support.pages import ENGLISH, FRENCH, GERMAN
from tokenmill import open_dataset
from tokenmill.errors import DatasetError, InputError, LimitError, UsageError
from tokenmill.jobs import FilterSpec

TEXTS = [*sentences(78), "", " indented"]
SCORES = [[i / 10, float("nan"), None, i / 10][i % 4] for i in range(80)]


@pytest.fixture(scope="module")
def source(tmp_path_factory) -> Path:
    folder = tmp_path_factory.mktemp("filter")
    columns = {"text": TEXTS, "id": range(80), "score": SCORES, "Lang": ["en", "de"] * 40, "length": [7] * 80}
    table = pa.table({name: list(values) for name, values in columns.items()} | {"tags": [["a", "b"], []] * 40})
    pyarrow.parquet.write_table(table, folder / "a.parquet", row_group_size=30)
    keep = tuple(table.column_names[1:])
    tokenize(f"{folder}/a.parquet", folder / "out", "llama-spm", keep=keep, append_eos=True, shard_size=2000)
    return folder / "out"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("where", "rule"),
    [
        ("length > 20 AND lang = 'en'", lambda i, ids: len(ids) > 20 and i % 2 == 0),
        ("score > 4", lambda i, ids: i > 40 and i % 4 in (0, 3)),
        ("score IS NULL", lambda i, ids: i % 4 in (1, 2)),
        ("kept_length = 7 AND id / (id % 2) > 70", lambda i, ids: i > 70 and i % 2),
        ("text LIKE '1%' -- a comment", lambda i, ids: TEXTS[i].startswith("1")),
        ("text IN ('', ' indented')", lambda i, ids: i >= 78),
        ("regexp_matches(text, '🦙$')", lambda i, ids: TEXTS[i].endswith("🦙")),
        ("len(list_filter(tags, lambda t: t = 'b')) = 1 AND nullif(id, 2) < 9", lambda i, ids: i in (0, 4, 6, 8)),
    ],
)
def test_a_condition_keeps_what_it_says(source, tmp_path, where, rule):
    derive(FilterSpec, [source], tmp_path, where=where)
    stored, out = documents(source), open_dataset(tmp_path)
    wanted = [i for i, ids in enumerate(stored) if rule(i, ids)]
    assert out.column("id").tolist() == wanted == [out.source(i).line - 1 for i in range(len(out))]
    assert documents(tmp_path) == [stored[i] for i in wanted]
    assert [gone.source.line - 1 for gone in out.removed()] == sorted({*range(80)} - {*wanted})


@pytest.mark.parametrize("model", ["gpt-2", "llama-spm", "llama-bpe"])
@pytest.mark.parametrize("recorded", [True, False])
def test_text_is_the_text_that_was_tokenized(tmp_path, model, recorded):
    rows = [{"text": text, "copy": text} for text in TEXTS]
    tokenize(saved(tmp_path / "a.jsonl", jsonl(rows)), tmp_path / "in", model, keep=("copy",))
    if not recorded:
        manifest = json.loads((tmp_path / "in/manifest.json").read_text())
        del manifest["vocabulary"]["adds_space"]
        (tmp_path / "in/manifest.json").write_text(json.dumps(manifest))
    assert derive(FilterSpec, [tmp_path / "in"], tmp_path / "out", where="text = copy")["documents"] == 80


def test_a_condition_sees_no_part_of_a_character_that_truncation_cut(tmp_path):
    tokenize(saved(tmp_path / "a.jsonl", jsonl(["🦙", "a"])), tmp_path / "in", max_length=1, overlong="truncate")
    assert derive(FilterSpec, [tmp_path / "in"], tmp_path / "out", where="text = ''")["documents"] == 1


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ("lenght > 3", 'names "lenght".*columns are length, text, id, score, Lang, kept_length, tags'),
        ('lang = "en"', "single quotes"),
        ("length >", "not an SQL condition"),
        ("length", "gives BIGINT"),
        ("length > (SELECT 1)", "subquery"),
        ("EXISTS (FROM read_text('README.md'))", "subquery"),
        ("length > avg(length)", r"calls avg\(\)"),
        ("length > geomean(length)", r"calls avg\(\)"),
        ("row_number() OVER () < 3", "window"),
        ("random() < 0.5", r"calls random\(\)"),
        ("year(now()) > 2000", r"calls now\(\)"),
        ("year(current_date) > 2000", "current_date"),
        ("current_setting('threads') = 1", "current_setting"),
        ("unnest(tags) = 'a'", "unnest"),
        ("COLUMNS(*) IS NULL", "COLUMNS"),
        ("nonsense(id)", "no function"),
        ("true; COPY (SELECT 1) TO 'stolen.csv'", "where"),
        ("true FROM read_csv('README.md')", "one condition"),
        ("true UNION SELECT true", "one condition"),
        ("true, false", "one condition"),
        ("true LIMIT 1", "one condition"),
        ("(" * 5000 + "true" + ")" * 4999, "not an SQL condition"),
        ("NOT " * 5000 + "lenght", "where"),
        ("", "where"),
        ("true\0 AND false", "NUL"),
        ("age(DATE '2020-01-01') > INTERVAL 1 DAY", "the clock"),
        ("today() > DATE '2020-01-01'", r"calls today\(\)"),
    ],
)
def test_what_is_no_condition_on_one_row_is_refused_at_once(source, tmp_path, monkeypatch, where, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UsageError, match=message):
        derive(FilterSpec, [source], tmp_path / "out", where=where)
    assert not contents(tmp_path)


def test_a_condition_that_fails_or_leaves_nothing_can_be_mended(source, tmp_path):
    with pytest.raises(LimitError):
        derive(FilterSpec, [source], tmp_path, where="true" + " " * 100_000)
    with pytest.raises(InputError, match="failed on a document"):
        derive(FilterSpec, [source], tmp_path, where="lang::INTEGER > 1")
    with pytest.raises(DatasetError, match=r"leave no document .*is false: 40; .*is null: 40"):
        derive(FilterSpec, [source], tmp_path, where="score < 0")
    assert derive(FilterSpec, [source], tmp_path, where="score >= 0")["documents"] == 40


def test_a_document_goes_for_the_first_condition_that_it_fails(source, tmp_path):
    where = ["id >= 10", "score > 4", "text NOT LIKE '7%'"]
    step = derive(FilterSpec, [source], tmp_path, where=where)["steps"][-1]
    right = {}
    for i in range(80):
        if i < 10:
            right[i] = "condition 1 is false (id >= 10)"
        elif i % 4 in (1, 2):
            right[i] = "condition 2 is null (score > 4)"
        elif i <= 40:
            right[i] = "condition 2 is false (score > 4)"
        elif 70 <= i < 78:
            right[i] = "condition 3 is false (text NOT LIKE '7%')"
    assert {gone.source.line - 1: gone.reason for gone in open_dataset(tmp_path).removed()} == right
    assert {reason: gone["documents"] for reason, gone in step["removed"].items()} == Counter(right.values())
    assert step["options"]["where"] == where


def test_a_condition_guards_the_next(source, tmp_path):
    where = ["regexp_matches(text, '^[0-9]')", "split_part(text, ' ', 1)::INTEGER < 5"]
    assert derive(FilterSpec, [source], tmp_path, where=where)["documents"] == 5


@pytest.mark.parametrize("where", [("id >= 10", "score > 4"), ("id < 0",)])
def test_a_count_gives_the_totals_of_a_real_run_and_leaves_nothing(source, tmp_path, monkeypatch, where):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    counted = Steps(FilterSpec(str(source), where=where, count=True)).begin().complete()
    assert not list(tmp_path.iterdir())
    if len(where) == 1:
        assert (counted["documents"], counted["removed"]["documents"]) == (0, 80)
        return
    real = derive(FilterSpec, [source], tmp_path, where=where)
    assert counted["steps"][-1].items() <= real["steps"][-1].items()
    assert (counted["documents"], counted["tokens"]) == (real["documents"], real["tokens"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "nothing to filter by"),
        ({"language": "english"}, '"english", which is none of the codes af, am, .*, en, '),
        ({"language": ["en') OR ('a"]}, "none of the codes"),
        ({"rules": "gopher,c4"}, '"c4". The rules are gopher and fineweb'),
        ({"where": ["true", "lenght > 1"]}, "lenght"),
    ],
)
def test_options_that_cannot_work_are_refused_at_once(source, tmp_path, options, message):
    with pytest.raises(UsageError, match=message):
        derive(FilterSpec, [source], tmp_path, **options)
    assert not contents(tmp_path)


@pytest.mark.parametrize("model", ["gpt-2", "llama-spm", "bert-bge"])
def test_language_and_rules_judge_the_text_whatever_the_vocabulary_and_the_columns(tmp_path, model):
    texts = {
        ENGLISH: None,
        GERMAN: None,
        FRENCH: "language",
        "": "language",
        ENGLISH[:200]: "gopher_words",
        f"{ENGLISH}\n\n{ENGLISH}": "gopher_repeated_paragraphs",
        ENGLISH.replace(".", ""): "fineweb_punctuated_lines",
        GERMAN.replace(".", ""): None,
    }
    rows = [{"text": text, "_words": 0, "_Language": "fr"} for text in texts]
    tokenize(saved(tmp_path / "a.jsonl", jsonl(rows)), tmp_path / "in", model, keep=("_words", "_Language"))
    options = {"where": "_words = 0 AND _language = 'fr'", "language": "en,de", "rules": ["gopher", "fineweb"]}
    derive(FilterSpec, [tmp_path / "in"], tmp_path / "out", **options)
    found = {gone.source.line: gone.reason.split()[0] for gone in open_dataset(tmp_path / "out").removed()}
    assert found == {line: reason for line, reason in enumerate(texts.values(), 1) if reason}


def test_the_command_counts_what_each_condition_would_remove(source, tmp_path):
    flags = ("--where", "id >= 10", "--where", "id < 50", "--rules", "gopher", "--count")
    lines = tokenmill("filter", source, *flags, "--out", tmp_path / "out").stdout.splitlines()
    assert [(line.split(" document")[0].split()[-1], line.partition(": ")[2].partition(" (")[0]) for line in lines] == [
        ("0", ""),
        ("10", "condition 1 is false"),
        ("30", "condition 2 is false"),
        ("40", "gopher_words is false"),
    ]
    assert not list(tmp_path.iterdir())


def test_the_command_says_what_went_and_shows_examples(source, tmp_path):
    summary = tokenmill("filter", source, "--where", "score > 4", "--out", tmp_path).stdout
    stored = documents(source)
    null = sum(len(stored[i]) for i in range(80) if i % 4 in (1, 2))
    assert f"40 documents, {null:,} tokens: the condition is null" in summary
    assert "21 documents" in summary
    shown = tokenmill("show", tmp_path, "--removed").stdout
    assert "filter, removed 61 documents" in shown and "a.parquet, line " in shown
    assert (shown.count("the condition is null"), shown.count("the condition is false")) == (5, 5)
    assert "is sound: 19 documents" in tokenmill("verify", tmp_path).stdout
