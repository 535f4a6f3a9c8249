"""`truncate`, `chunks` and `--overlong split`."""

import base64
import json
import random
import re
from itertools import pairwise

import pytest

from tests.support.cli import tokenmill
from tests.support.datasets import jsonl, saved, sentences, tokenize
from tests.support.reference import reference, shipped_model
from tokenmill import open_dataset
from tokenmill.errors import InputError, UsageError
from tools.llama_source import vocabulary

KINDS = ("llama-bpe", "llama-spm", "bert-bge", "nomic-bert-moe")
WORDS = ("the", "mill", "grinds", "unbelievably", "Größe", "12345", "x=1;", "привет", "e\u0301", "don't", "🦙")


def prose(seed, words=400):
    chance = random.Random(seed)
    return "".join(chance.choice(WORDS) + chance.choice("      \n\t") for _ in range(words))


def awkward(seed):
    chance = random.Random(seed)
    runs = ("a", " ", "\n", "世界", "🦙", "aB3-", "\u200b", "<s>", "ก็", "word ")
    return "".join(chance.choice(runs) * chance.choice((1, 2, 9, 150)) for _ in range(chance.randrange(25)))


@pytest.mark.slow
@pytest.mark.parametrize("name", KINDS)
@pytest.mark.parametrize("limit", [12, 40, 300])
def test_each_cut_is_between_words_and_the_longest_that_fits(name, limit):
    tokenizer, oracle, text = shipped_model(name), reference(name), prose(limit)
    chunks = tokenizer.chunks(text, limit)
    assert "".join(chunk.text for chunk in chunks) == text
    assert chunks[0].text == tokenizer.truncate(text, limit)
    assert max(map(len, oracle.many([chunk.text for chunk in chunks], add_special=True))) <= limit
    for _, start, end in chunks[:-1]:
        assert text[end].isspace() or text[end - 1].isspace()
        with_next_word = re.compile(r"\s*\S*").match(text, end).end()
        assert len(oracle.ids(text[start:with_next_word], add_special=True)) > limit


@pytest.mark.slow
@pytest.mark.parametrize("name", KINDS)
def test_any_text_is_covered_by_chunks_that_fit(name):
    tokenizer = shipped_model(name)
    for seed in range(150):
        chance, text = random.Random(seed), awkward(seed)
        limit, options = chance.randrange(10, 80), {"add_special": seed % 2 == 0, "parse_special": seed % 3 == 0}
        overlap = chance.choice((0, 0, 3, limit - 3))
        chunks = tokenizer.chunks(text, limit, overlap=overlap, **options)
        assert all(text[start:end] == part and tokenizer.count(part, **options) <= limit for part, start, end in chunks)
        assert [(chunk.start, chunks[-1].end) for chunk in chunks[:1]] == ([(0, len(text))] if text else [])
        for one, other in pairwise(chunks):
            assert one.start < other.start <= one.end < other.end
            assert tokenizer.count(text[other.start : one.end], **options | {"add_special": False}) <= overlap
            assert overlap or one.end == other.start
        assert tokenizer.truncate(text, tokenizer.count(text, **options), **options) == text


def test_an_overlap_is_as_long_as_it_may_be():
    chunks = shipped_model("llama-bpe").chunks(" one two three four five six seven", 5, overlap=2)
    assert [chunk.text for chunk in chunks] == [" one two three four", " three four five six", " five six seven"]


def test_only_a_word_that_no_chunk_holds_is_cut():
    tokenizer = shipped_model("llama-bpe")
    assert [chunk.text for chunk in tokenizer.chunks("a b 111222333", 5)] == ["a b", " 111222333"]
    assert [chunk.text for chunk in tokenizer.chunks("a b 111222333444", 5)] == ["a b 111", "222333444"]
    assert tokenizer.count(tokenizer.truncate("注: " + "你好世界" * 100, 50)) >= 49


@pytest.mark.parametrize("name", ["llama-bpe", "llama-spm"])
@pytest.mark.parametrize("overlap", [0, 20])
def test_chunks_of_one_long_word_are_full(name, overlap):
    tokenizer, text = shipped_model(name), base64.b64encode(random.Random(0).randbytes(6000)).decode()
    text = f"{text[:4000]}🦙é{text[4000:]}"
    *chunks, last = tokenizer.chunks(text, 200, overlap=overlap)
    for chunk in chunks:
        assert tokenizer.count(chunk.text) <= 200 < tokenizer.count(text[chunk.start : chunk.end + 1])
    assert len(chunks) > 20 and last.end == len(text)


def test_the_engine_changes_no_cut():
    tokenizer = shipped_model("llama-spm")
    assert tokenizer.chunks(prose(0), 90, overlap=9, engine="llama.cpp") == tokenizer.chunks(prose(0), 90, overlap=9)


@pytest.mark.parametrize("unit", ["a", " ", "word ", "語", "x" * 1000 + " "])
def test_the_work_grows_with_the_text_alone(unit, monkeypatch):
    tokenizer, counted = shipped_model("gpt-2"), []
    encode = tokenizer.shortcut()
    monkeypatch.setattr(tokenizer, "quick_encode", lambda text, *more: counted.append(len(text)) or encode(text, *more))
    text = unit * (100_000 // len(unit))
    tokenizer.truncate(text, 64)
    assert sum(counted) < 10_000
    tokenizer.chunks(text, 64)
    assert len(text) < sum(counted) < 30 * len(text)


def test_limits_that_leave_no_room():
    tokenizer = shipped_model("llama-bpe")
    assert tokenizer.truncate("Hello", 1) == tokenizer.truncate("🦙", 3) == ""
    for call, words in {
        lambda: tokenizer.truncate("Hello", 0): "at least 1",
        lambda: tokenizer.chunks("ab🦙", 3): "character 2 alone needs more than the 2 tokens",
        lambda: tokenizer.chunks("Hello", 8, overlap=7): "below the 7 tokens",
        lambda: tokenizer.chunks(["Hello"], 8): "Only a str",
    }.items():
        with pytest.raises(UsageError, match=words):
            call()


@pytest.mark.slow
@pytest.mark.parametrize("overlap", [0, 5])
def test_a_dataset_keeps_each_chunk_with_its_source_and_range(tmp_path, overlap):
    texts = [*sentences(200), "", prose(0, 3000)]
    source = saved(tmp_path / "a.jsonl", jsonl(texts))
    options = {"max_length": 24, "overlong": "split", "overlap": overlap, "append_eos": True, "shard_size": 5000}
    manifest = tokenize(source, tmp_path / "out", "llama-spm", keep=("id",), audit=1, **options)
    dataset, oracle = open_dataset(tmp_path / "out"), reference("llama-spm")
    rows = [dataset.kept(index) for index in range(len(dataset))]
    parts = [texts[row["id"]][row["chunk_start"] : row["chunk_end"]] for row in rows]
    assert [ids.tolist() for ids in dataset] == [[1, *ids, 2] for ids in oracle.many(parts)]
    assert [dataset.source(index).line for index in range(len(dataset))] == [row["id"] + 1 for row in rows]
    expected = [shipped_model("llama-spm").chunks(text, 23, overlap=overlap) for text in texts]
    assert parts == [part for chunks in expected for part in [chunk.text for chunk in chunks] or [""]]
    assert (manifest["lengths"]["max"], manifest["dropped"], manifest["audited"]) == (24, 0, len(rows))
    assert manifest["split"] == sum(len(chunks) > 1 for chunks in expected)
    assert manifest["text_bytes"] == len("".join(texts).encode())


def test_a_record_that_cannot_be_split_is_rejected(tmp_path):
    source = saved(tmp_path / "a.jsonl", jsonl(["a b c", "ab🦙"]))
    with pytest.raises(InputError, match="line 2: character 2 alone"):
        tokenize(source, tmp_path / "strict", max_length=2, overlong="split")
    manifest = tokenize(source, tmp_path / "out", max_length=2, overlong="split", max_rejects=1)
    assert (manifest["documents"], manifest["rejected"]) == (2, 1)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"overlong": "split"}, "needs max_length"),
        ({"overlap": 2, "max_length": 9}, "needs overlong='split'"),
        ({"overlong": "split", "max_length": 9, "overlap": 9}, "below the 9 tokens"),
        ({"overlong": "split", "max_length": 9, "chat": True}, "not for chat=True"),
        ({"overlong": "split", "max_length": 9, "keep": ("chunk_end",)}, "Leave it out of keep"),
    ],
)
def test_options_that_do_not_go_together(tmp_path, options, words):
    with pytest.raises(UsageError, match=words):
        tokenize(saved(tmp_path / "a.jsonl", jsonl([{"text": "a", "chunk_end": 1}])), tmp_path / "out", **options)


def test_from_the_command_line(tmp_path):
    model, source = vocabulary("llama-bpe"), saved(tmp_path / "a.txt", b"one two three four five")
    flags = ("--max-length", 4, "--overlong", "split", "--overlap", 1, "--format", "parquet")
    assert (
        "1 record over --max-length"
        in tokenmill("tokenize", source, "--model", model, "--out", tmp_path / "o", *flags).stdout
    )
    assert open_dataset(tmp_path / "o").column("chunk_start").tolist() == [0, 7]
    assert tokenmill("encode", "Hello world", "--model", model, "--count").stdout == "3\n"
    assert json.loads(tokenmill("encode", "Hello", "--model", model, "--count", "--json").stdout) == {"count": 2}
