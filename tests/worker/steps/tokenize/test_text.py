"""A dataset knows its text, whatever its vocabulary, and can be tokenized again."""

import json

import pytest

from tests.support.chats import templates
from tests.support.cli import tokenmill
from tests.support.datasets import chat_row, contents, derive, documents, jsonl, saved, sentences, tokenize
from tests.support.reference import shipped_model
from tokenmill import Chat, Client, layout, open_dataset
from tokenmill.dataset.verify import find_faults
from tokenmill.errors import DatasetError, UsageError
from tokenmill.jobs import FilterSpec, MixSpec
from tokenmill_worker.documents import record_keys
from tokenmill_worker.store.reading import TextReader, read_part
from tools.llama_source import vocabulary

TEXTS = ["It is Tuesday.", "", " two  spaces\n\tand a tab ", "a▁b", "e\u0301 \x04 ﬁ 🦙", "plain", *sentences(20)]
FAMILIES = ["llama-bpe", "llama-spm", "bert-bge", "starcoder"]


def texts_of(folder):
    """By both ways of reading them, which must agree."""
    dataset = open_dataset(folder)
    reader = TextReader(dataset)
    in_bulk = [text for part in dataset.parts for text in reader.texts(read_part(part)).to_pylist()]
    assert in_bulk == [dataset.text(index) for index in range(len(dataset))]
    assert not list(find_faults(dataset))
    return in_bulk


def keys_of(folder):
    dataset = open_dataset(folder)
    added = len(dataset.manifest["prefix"]), len(dataset.manifest["suffix"])
    return [key for part in dataset.parts for key in record_keys(read_part(part), *added).tolist()]


@pytest.fixture
def corpus(tmp_path):
    return saved(tmp_path / "a.jsonl", jsonl(TEXTS))


@pytest.mark.parametrize("model", FAMILIES)
def test_text_is_exact(corpus, out, model):
    tokenize(corpus, out, model, shard_size=500)
    assert texts_of(out) == TEXTS


def test_only_what_the_ids_do_not_spell_is_stored(corpus, tmp_path):
    tokenize(corpus, tmp_path / "bpe", "llama-bpe")
    tokenize(corpus, tmp_path / "spm", "llama-spm")
    assert not contents(tmp_path / "bpe", layout.TEXTS)
    assert [data[layout.NPY_HEADER_SIZE :] for data in contents(tmp_path / "spm", layout.TEXTS).values()] == [
        "a▁b".encode()
    ]


def test_steps_carry_the_text(corpus, tmp_path):
    tokenize(corpus, tmp_path / "all", "bert-bge", shard_size=500)
    derive(FilterSpec, [tmp_path / "all"], tmp_path / "some", where="text LIKE '%Tuesday%' OR text LIKE '%Größe%'")
    derive(MixSpec, [tmp_path / "some", tmp_path / "all"], tmp_path / "mixed")
    some = [text for text in TEXTS if "Tuesday" in text or "Größe" in text]
    assert texts_of(tmp_path / "some") == some
    assert texts_of(tmp_path / "mixed") == some + TEXTS


@pytest.mark.parametrize(
    ("model", "length", "text", "covered"),
    [
        ("llama-bpe", 3, "It is Tuesday.", "It is"),
        ("llama-bpe", 3, "a🦙b", "a"),
        ("llama-spm", 4, "a▁b c d e", "a▁b c"),
        ("bert-bge", 5, "It  IS Tuesday, or not", "It  IS Tuesday"),
    ],
)
def test_a_truncated_text_is_what_its_ids_cover(tmp_path, model, length, text, covered):
    corpus = saved(tmp_path / "a.jsonl", jsonl([text, "A"]))
    tokenize(corpus, tmp_path / "whole", model)
    tokenize(corpus, tmp_path / "cut", model, max_length=length, overlong="truncate")
    assert texts_of(tmp_path / "cut") == [covered, "A"]
    assert keys_of(tmp_path / "cut") == keys_of(tmp_path / "whole")


@pytest.mark.parametrize(("model", "template"), [("llama-bpe", "Llama-3.1-8B"), ("phi-3", "Phi-3.5-mini")])
def test_a_chats_text_is_as_rendered(tmp_path, model, template):
    source = next(text for name, text in templates().items() if template in name)
    row = chat_row("What is a▁b?", "Nothing.")
    tokenize(saved(tmp_path / "a.jsonl", jsonl([row])), tmp_path / "out", model, chat=True, chat_template=source)
    rendered = shipped_model(model).chat_encoder(template=source, date="2024-07-26").text(Chat(row["messages"]))
    assert texts_of(tmp_path / "out") == [rendered.removeprefix("<|begin_of_text|>")]


def test_a_small_job_stores_its_text(tmp_path):
    with Client() as client:
        client.tokenize(TEXTS, model=vocabulary("bert-bge"), out=tmp_path / "out").result()
    assert texts_of(tmp_path / "out") == TEXTS


@pytest.mark.parametrize(("model", "is_known"), [("bert-bge", False), ("llama-spm", True), ("gpt-2", True)])
def test_an_older_dataset_has_text_only_if_its_vocabulary_keeps_it(corpus, tmp_path, model, is_known):
    manifest = tokenize(corpus, tmp_path / "old", model)
    del manifest["has_text"]
    (tmp_path / "old/manifest.json").write_text(json.dumps(manifest))
    derive(MixSpec, [tmp_path / "old"], tmp_path / "mixed")
    if is_known:
        assert open_dataset(tmp_path / "mixed").text(0) == TEXTS[0]
        return
    for read in (
        lambda: open_dataset(tmp_path / "mixed").text(0),
        lambda: tokenize(f"{tmp_path}/old", tmp_path / "new"),
    ):
        with pytest.raises(DatasetError, match="Tokenize its files again"):
            read()


def test_datasets_are_tokenized_again_with_their_columns_sources_and_steps(corpus, tmp_path, out):
    other = saved(tmp_path / "b.jsonl", jsonl([{"text": "Another File", "lang": "en"}]))
    tokenize(corpus, tmp_path / "bert", "bert-bge", keep=("id",), shard_size=500)
    derive(FilterSpec, [tmp_path / "bert"], tmp_path / "odd", where="id % 2 = 1")
    tokenize(other, tmp_path / "spm", "llama-spm", keep=("lang",))
    tokenize([corpus, other], tmp_path / "direct", append_eos=True)

    manifest = tokenize([f"{tmp_path}/odd", f"{tmp_path}/spm"], out, append_eos=True)

    dataset, direct, odd = open_dataset(out), documents(tmp_path / "direct"), range(1, len(TEXTS), 2)
    assert documents(out) == [*(direct[index] for index in odd), direct[-1]]
    assert [dataset.source(index) for index in range(len(dataset))] == [*((corpus, at + 1) for at in odd), (other, 1)]
    assert [dataset.kept(0), dataset.kept(-1)] == [{"id": 1, "lang": None}, {"id": None, "lang": "en"}]
    assert dataset.column("lang").tolist() == [None] * len(odd) + ["en"]
    assert [step["step"] for step in manifest["steps"]] == ["tokenize", "filter", "tokenize", "tokenize"]
    assert manifest["steps"][-1]["documents"] == len(dataset)
    assert not list(find_faults(dataset))


def test_a_chunk_that_is_cut_again_keeps_its_record(corpus, tmp_path):
    tokenize(corpus, tmp_path / "whole", "bert-bge", keep=("id",))
    tokenize(corpus, tmp_path / "long", "bert-bge", keep=("id",), max_length=20, overlong="split", overlap=3)
    tokenize(f"{tmp_path}/long", tmp_path / "short", "llama-bpe", max_length=8, overlong="split")

    short, keys = open_dataset(tmp_path / "short"), keys_of(tmp_path / "whole")
    rows = [short.kept(index) for index in range(len(short))]
    assert len(short) > len(open_dataset(tmp_path / "long")) > len(TEXTS)
    assert texts_of(tmp_path / "short") == [TEXTS[row["id"]][row["chunk_start"] : row["chunk_end"]] for row in rows]
    assert keys_of(tmp_path / "short") == [keys[row["id"]] for row in rows]


def test_only_a_named_folder_other_than_the_output_is_a_dataset(corpus, tmp_path):
    tokenize(corpus, tmp_path / "inner")
    assert tokenize(str(tmp_path), tmp_path / "second")["documents"] == len(TEXTS)
    for _ in range(2):
        assert "steps" not in tokenize(str(tmp_path), tmp_path, overwrite=True)


def test_what_does_not_suit_a_dataset_is_refused(corpus, tmp_path):
    tokenize(corpus, dataset := f"{tmp_path}/data")
    with pytest.raises(UsageError, match="text_field is for files"):
        tokenize(dataset, tmp_path / "out", text_field="body")
    with pytest.raises(UsageError, match="Tokenize the files first"):
        tokenize([dataset, corpus], tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_the_command_tokenizes_a_dataset(corpus, tmp_path):
    tokenize(corpus, tmp_path / "data", "bert-bge")
    run = tokenmill("tokenize", "data", "--model", vocabulary("gpt-2"), "--out", "again", cwd=tmp_path)
    assert "tokenize, tokenize" in run.stdout
    assert json.loads(tokenmill("show", "again", 0, "--json", cwd=tmp_path).stdout)["text"] == TEXTS[0]
