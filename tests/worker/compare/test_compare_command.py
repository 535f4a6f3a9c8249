"""`tokenmill compare` finds each planted fault, and nothing where there is none."""

import json
import pydoc_data.topics
from collections import Counter

import pytest

from tests.support.cli import tokenmill
from tests.support.huggingface import TEMPLATE, build
from tests.support.models import SMOLLM2, original, smollm2
from tests.support.small_vocabularies import CONTROL, NORMAL, write
from tests.support.texts import hard_texts
from tokenmill.gguf import read_metadata, write_vocabulary
from tokenmill_worker.compare import Side, compare, probe_texts
from tokenmill_worker.compare.causes import shrink
from tokenmill_worker.compare.texts import Document
from tokenmill_worker.tokenizer import ModelTokenizer
from tools.llama_source import vocabulary

GPT2 = vocabulary("gpt-2")
PRE = "tokenizer.ggml.pre"


@pytest.fixture
def prose(tmp_path):
    path = tmp_path / "prose.jsonl"
    texts = ["plain", *pydoc_data.topics.topics.values()]
    path.write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    return path


def changed(folder, changes, *, source=GPT2, **options):
    write_vocabulary(read_metadata(source), folder / "changed.gguf", changes=changes, **options)
    return folder / "changed.gguf"


def tokenizer_json(folder, *, rstrip=False, **changes):
    """GPT-2 as Hugging Face stores it, with a truncation that must be ignored."""
    metadata = read_metadata(GPT2)
    flags = {"single_word": False, "lstrip": False, "rstrip": rstrip, "normalized": False, "special": True}
    vocab = {text: token for token, text in enumerate(metadata["tokenizer.ggml.tokens"])}
    form = {
        "version": "1.0",
        "truncation": {"direction": "Right", "max_length": 4, "strategy": "LongestFirst", "stride": 0},
        "added_tokens": [{"id": 50256, "content": "<|endoftext|>", **flags}],
        "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": True},
        "model": {"type": "BPE", "vocab": vocab, "merges": metadata["tokenizer.ggml.merges"]},
    }
    (folder / "tokenizer.json").write_text(json.dumps(form | changes))
    return folder / "tokenizer.json"


def differences(*locations):
    sides = [Side(str(location)) for location in locations]
    return compare([tuple(sides)], probe_texts(sides))[0].differences


def test_equal_tokenizers(tmp_path, prose):
    tokenizer_json(tmp_path)
    assert tokenmill("compare", GPT2, tmp_path, prose).stdout.startswith("No difference")
    assert differences(tmp_path / "tokenizer.json", GPT2) == []


def test_a_wrong_pre_tokenizer_name_is_found_in_a_corpus(tmp_path, prose):
    arguments = changed(tmp_path, {PRE: "qwen2"}), tokenizer_json(tmp_path), prose
    report = json.loads(tokenmill("compare", *arguments, "--json", code=1).stdout)
    [difference] = report["differences"]
    assert difference["cause"].startswith("pre-tokenizer: the name 'qwen2'")
    assert 0 < difference["count"] == report["different_documents"] < report["documents"]
    example = difference["examples"][0]
    line = int(example["source"].removeprefix(f"{prose}, line "))
    assert line > 1 and len(example["text"]) < 6
    assert example["ids"][0] != example["ids"][1]
    assert "".join(example["tokens"][0]) == "".join(example["tokens"][1])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({PRE: None}, "missing pre-tokenizer name"),
        ({PRE: "starcoder"}, "the pre-tokenizer names differ"),
        ({"tokenizer.ggml.merges": ["Ġ t"]}, "the merges differ"),
        ({"tokenizer.ggml.add_bos_token": True}, "what is added before a text differs"),
        ({"tokenizer.ggml.eos_token_id": 0}, "EOS differs"),
    ],
)
def test_a_fault_in_a_gguf(tmp_path, changes, cause):
    assert differences(changed(tmp_path, changes), GPT2)[0].cause.startswith(cause)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"normalizer": {"type": "NFC"}}, "composes characters (NFC)"),
        ({"normalizer": {"type": "Lowercase"}}, "lowers the case"),
        ({"rstrip": True}, "space after an added token"),
    ],
)
def test_a_step_that_only_hugging_face_has(tmp_path, changes, cause):
    difference = differences(GPT2, tokenizer_json(tmp_path, **changes))[0]
    assert cause in difference.cause
    assert all(len(example.text) <= len("<|endoftext|> ") for example in difference.examples)


@pytest.mark.slow
def test_bos_and_eos_of_a_tokenizer_json(tmp_path):
    (tmp_path / "tokenizer_config.json").write_text('{"bos_token": "<|endoftext|>", "eos_token": {"content": "!"}}')
    adds = {"type": "BertProcessing", "cls": ["<|endoftext|>", 50256], "sep": ["!", 0]}
    found = differences(GPT2, tokenizer_json(tmp_path, post_processor=adds))
    special = [difference.examples[0].ids for difference in found if difference.kind == "special"]
    assert special == [([], [50256]), ([], [0]), ([50256], [0])]


def test_an_added_token_is_shown_as_text(tmp_path):
    printed = tokenmill("compare", GPT2, changed(tmp_path, {}, add_tokens=["<\x1b[2J>"]), code=1).stdout
    assert "vocabulary (1): tokens that only" in printed and "keeps it whole" in printed
    assert "\x1b" not in printed


def test_bad_inputs_are_never_taken_for_agreement(tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "gpt2"}')
    (tmp_path / "broken.jsonl").write_text('{"text": "a"}\n{"body": "b"}\n')
    (tmp_path / "empty.jsonl").write_text("")
    assert "is not a tokenizer" in tokenmill("compare", GPT2, tmp_path / "config.json", code=1).stderr
    assert "broken.jsonl, line 2" in tokenmill("compare", GPT2, GPT2, tmp_path / "broken.jsonl", code=1).stderr
    assert "no document" in tokenmill("compare", GPT2, GPT2, tmp_path / "empty.jsonl", code=1).stderr


def test_a_long_text_shrinks_to_what_matters():
    assert shrink("x" * 100_000 + "a-b" + "y" * 5000, lambda text: "a" in text and "b" in text) == "ab"


@pytest.mark.extended
def test_smollm2_against_its_original(tmp_path, prose):
    tokenizer = original(SMOLLM2) / "tokenizer.json"
    assert tokenmill("compare", smollm2(), tokenizer, prose).stdout.startswith("No difference")
    assert differences(smollm2(), tokenizer) == []
    for name in ("llama-bpe", "gpt-2"):
        planted = changed(tmp_path, {PRE: name}, source=smollm2())
        assert f"pre-tokenizer: the name '{name}'" in tokenmill("compare", planted, tokenizer, code=1).stdout


def causes(first, second, *texts):
    """The cause for each text, which must be a difference."""
    sides = Side(str(first)), Side(str(second))
    reports = (compare([sides], [[Document(text, str)]])[0] for text in texts)
    return [next(each.cause for each in report.differences if each.kind == "ids") for report in reports]


def converted(folder, **keys):
    """The GGUF that llama.cpp's converter would make of a tokenizer.json."""
    tokenizer = ModelTokenizer(folder)
    metadata, vocabulary = tokenizer.metadata, tokenizer.vocabulary
    own = {key.removeprefix("tokenizer.ggml."): metadata[key] for key in metadata if ".ggml." in key}
    kinds = [CONTROL if token in vocabulary.specials.values() else NORMAL for token in range(vocabulary.size)]
    ends = {"bos_token_id": vocabulary.bos, "eos_token_id": vocabulary.eos, "token_type": kinds}
    return write(folder / "model.gguf", own | ends | keys)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "keys", "expected"),
    [
        ("pythia", {}, {"cafe\u0301": "composes characters (NFC)"}),
        ("smollm", {}, {"..\x04.": "dropped byte: no token stands for 0x04"}),
        ("llama3", {}, {"\U00010d50's": "Unicode version"}),
        (
            "bert",
            {"unknown_token_id": 0, "seperator_token_id": 1},
            {"का": "Indic vowel signs", "한": "Hangul", "a\x85b": "class a character", "a" * 101: "very long word"},
        ),
        ("bert-cased", {"unknown_token_id": 0, "seperator_token_id": 1, "normalizer.lowercase": True}, {"A": "lowers"}),
        (
            "t5",
            {"unknown_token_id": 0},
            {"＜pad＞": "control token", "ｅ\u0316": "whole graphemes", "a\x85b": "white space"},
        ),
        ("t5", {}, {"\ue000": "--set tokenizer.ggml.unknown_token_id=0"}),
    ],
)
def test_how_llama_cpp_differs_from_tokenizers(tmp_path, name, keys, expected):
    found = causes(converted(build(name, tmp_path), **keys), tmp_path, *expected)
    assert all(part in cause for part, cause in zip(expected.values(), found, strict=True)), found


def test_chats_are_compared_with_each_sides_template(tmp_path):
    first, second = build("llama3", tmp_path / "first"), build("llama3", tmp_path / "second")
    rows = tmp_path / "chats.jsonl"
    rows.write_text('{"instruction": "Hi", "output": "Hello"}\n{"instruction": "Add", "output": " 12345"}\n')
    assert "the ids of 2 documents" in tokenmill("compare", first, second, rows, "--chat").stdout
    (second / "chat_template.jinja").write_text(TEMPLATE.replace("message.content", "message.content | trim"))
    report = json.loads(tokenmill("compare", first, second, rows, "--chat", "--json", code=1).stdout)
    [difference] = report["differences"]
    assert (difference["cause"], difference["examples"][0]["source"]) == (
        "the chat templates differ",
        f"{rows}, line 2",
    )
    printed = tokenmill("compare", first, build("qwen35", tmp_path / "third"), "--chat", code=1).stdout
    assert "other settings in their pre_tokenizer" in printed


@pytest.mark.extended
def test_transformers_is_asked_too(tmp_path):
    report = json.loads(tokenmill("compare", smollm2(), original(SMOLLM2), "--json", code=1).stdout)
    [third] = report["transformers"]
    assert not report["differences"] and third["models"][1] == "AutoTokenizer"
    cause = "transformers rebuilds the tokenizer: its pre_tokenizer is ByteLevel, and the file's is Digits, ByteLevel"
    assert [difference["cause"] for difference in third["differences"]] == [cause]
    (tmp_path / "a.jsonl").write_text('{"instruction": "Say <|im_end|>", "output": "No."}\n')
    assert "control token" in tokenmill("compare", SMOLLM2, SMOLLM2, tmp_path / "a.jsonl", "--chat", code=1).stdout


@pytest.mark.extended
@pytest.mark.parametrize(
    ("gguf", "repository"),
    [("bert-bge", "google-bert/bert-base-uncased"), ("nomic-bert-moe", "FacebookAI/xlm-roberta-base")],
)
def test_the_differences_of_published_models_have_names(gguf, repository):
    sides = Side(str(vocabulary(gguf))), Side(repository)
    texts = [Document(text.decode(), str) for text in hard_texts(sides[1].vocabulary, 1000, valid=True)]
    counts = Counter({each.cause: each.count for each in compare([sides], [texts])[0].differences})
    assert counts.total() > 20 and not any(cause.startswith("unknown") for cause in counts), counts


def test_inputs_are_read_as_the_flags_say(tmp_path):
    (path := tmp_path / "table.dat").write_text('id\ttext\n1\t"open\n2\tclosed"\n')
    for quoting, count in [("none", 2), ("csv", 1)]:
        done = tokenmill("compare", GPT2, GPT2, path, "--input-format", "tsv", "--quoting", quoting, "--json")
        assert json.loads(done.stdout)["documents"] == count
