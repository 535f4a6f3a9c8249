"""`tokenmill compare` finds each planted fault, and nothing where there is none."""

import json
import pydoc_data.topics

import pytest

from tests.support.cli import tokenmill
from tests.support.models import SMOLLM2, original, smollm2
from tokenmill.gguf import read_metadata, write_vocabulary
from tokenmill_worker.compare import compare, open_side, probe_texts
from tokenmill_worker.compare.causes import shrink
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
    sides = [open_side(str(location)) for location in locations]
    return compare(*sides, probe_texts(sides)).differences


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


def test_bos_and_eos_of_a_tokenizer_json(tmp_path):
    (tmp_path / "tokenizer_config.json").write_text('{"bos_token": "<|endoftext|>", "eos_token": {"content": "!"}}')
    adds = {"type": "BertProcessing", "cls": ["<|endoftext|>", 50256], "sep": ["!", 0]}
    found = differences(GPT2, tokenizer_json(tmp_path, post_processor=adds))
    assert [difference.examples[0].ids for difference in found] == [([], [50256]), ([], [0]), ([50256], [0])]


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
