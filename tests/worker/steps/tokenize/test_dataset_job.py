"""What a dataset holds, for each option."""

import gzip
import json
import os
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.chats import CHATML
from tests.support.datasets import begin, chat_row, contents, documents, jsonl, saved, sentences, tokenize
from tests.support.reference import reference, shipped_model
from tests.support.texts import variant
from tokenmill import open_dataset
from tokenmill.errors import InputError, ModelError, UsageError
from tokenmill_worker.steps.tokenize import stored_rejects
from tokenmill_worker.tokenizer import ModelTokenizer

TEXTS = sentences(200)


@pytest.fixture
def corpus(tmp_path: Path) -> str:
    return saved(tmp_path / "corpus.jsonl", jsonl(TEXTS))


@pytest.mark.parametrize(("model", "dtype"), [("gpt-2", "uint16"), ("llama-bpe", "uint32")])
def test_numpy_alone_reads_llama_cpps_ids(corpus, tmp_path, model, dtype):
    manifest = tokenize(corpus, tmp_path / "out", model, shard_size=5000)
    found = []
    for path in sorted((tmp_path / "out/shards").glob("*.tokens.npy")):
        ids = np.load(path, mmap_mode="r")
        offsets = np.load(str(path).replace(".tokens.", ".offsets."), mmap_mode="r")
        assert (ids.dtype, offsets.dtype, offsets[0], offsets[-1]) == (dtype, "uint64", 0, len(ids))
        found += [document.tolist() for document in np.split(ids, offsets[1:-1])]
    assert found == reference(model).many(TEXTS, add_special=True)
    assert (manifest["dtype"], manifest["documents"], manifest["tokens"]) == (dtype, 200, sum(map(len, found)))
    assert manifest["text_bytes"] == sum(len(text.encode()) for text in TEXTS)
    assert (max(map(max, found)) > 65_535) == (dtype == "uint32")
    assert len(manifest["parts"]) > 3


def test_both_engines_write_the_same_bytes(corpus, tmp_path):
    packed = saved(tmp_path / "more.jsonl.gz", gzip.compress(jsonl(TEXTS)))
    for engine in ("native", "llama.cpp"):
        manifest = tokenize([corpus, packed], tmp_path / engine, engine=engine, shard_size=5000, append_eos=True)
        assert manifest["engine"] == engine
    assert contents(tmp_path / "native", ".npy") == contents(tmp_path / "llama.cpp", ".npy") != {}


@settings(max_examples=25)
@given(
    files=st.lists(st.lists(st.sampled_from(["text", "empty", "blank", "bad"]), max_size=12), min_size=1, max_size=4),
    packed=st.sets(st.integers(0, 3)),
    shard_size=st.integers(20, 400),
)
def test_every_record_is_a_document_or_a_reject_with_its_true_line(tmp_path_factory, files, packed, shard_size):
    folder = tmp_path_factory.mktemp("lines")
    inputs, expected, rejects = [], [], []
    for number, kinds in enumerate(files):
        path, lines = folder / f"{number}.jsonl{'.gz' * (number in packed)}", []
        for line, kind in enumerate(kinds, 1):
            text = f"file {number}, line {line}" if kind == "text" else ""
            lines.append({"blank": "", "bad": "{broken"}.get(kind, json.dumps({"text": text, "id": line})))
            if kind == "bad":
                rejects.append((str(path), line))
            elif kind != "blank":
                expected.append((reference("gpt-2").ids(text), (str(path), line), {"id": line}))
        data = "\n".join(lines).encode()
        inputs.append(saved(path, gzip.compress(data) if number in packed else data))

    manifest = tokenize(inputs, folder / "out", shard_size=shard_size, max_rejects=99, keep=("id",))

    dataset = open_dataset(folder / "out")
    assert [(dataset[i].tolist(), dataset.source(i), dataset.kept(i)) for i in range(len(dataset))] == expected
    listed = [json.loads(line) for line in b"".join(contents(folder / "out", "rejected.jsonl").values()).splitlines()]
    assert [(row["file"], row["line"]) for row in listed] == rejects
    assert manifest["rejected"] == len(rejects)


def test_a_bad_record_in_a_late_shard_is_named_by_its_line_in_the_file(tmp_path):
    path = saved(tmp_path / "a.jsonl", jsonl([*TEXTS[:150], {"content": "x"}, *TEXTS[150:]]))
    with pytest.raises(InputError, match=r'a\.jsonl, line 151: no field "text".*max_rejects'):
        tokenize(path, tmp_path / "out", shard_size=2000)


def test_max_rejects_is_for_the_whole_dataset_and_may_change_between_runs(tmp_path):
    path = saved(tmp_path / "a.jsonl", jsonl({"other": 1} if i % 50 == 49 else text for i, text in enumerate(TEXTS)))
    with pytest.raises(InputError, match=r"line 200: .* more than 3"):
        tokenize(path, tmp_path / "out", shard_size=2000, max_rejects=3)
    assert not (tmp_path / "out/manifest.json").exists()
    job = begin(path, tmp_path / "out", shard_size=2000, max_rejects=4)
    assert (len(job.work.done), job.work.totals.rejected) == (job.work.tasks, 4)
    assert job.complete()["documents"] == 196
    with pytest.raises(InputError, match="line 50: "):
        tokenize(path, tmp_path / "out", shard_size=2000)


def test_a_running_job_lists_the_rejects_whose_lines_are_known(tmp_path):
    path, out = saved(tmp_path / "a.jsonl", b'{"other": "text"}\n' * 4), str(tmp_path / "out")
    assert not list(stored_rejects(out))
    job = begin(path, out, shard_size=18, max_rejects=4)
    for index in (0, 1, 3):
        job.shard(index)
    assert [(row["file"], row["line"]) for row in stored_rejects(out)] == [(path, 1), (path, 2)]


def test_a_document_that_the_engine_refuses_is_a_reject(tmp_path):
    path = saved(tmp_path / "a.jsonl", jsonl(["before", "a" * 20_000_000, "after"]))
    tokenize(path, tmp_path / "out", "falcon", engine="llama.cpp", max_rejects=1, keep=("id",))
    dataset = open_dataset(tmp_path / "out")
    assert documents(tmp_path / "out") == reference("falcon").many(["before", "after"])
    assert (dataset.source(1).line, dataset.kept(1)) == (3, {"id": 2})
    assert json.loads((tmp_path / "out/rejected.jsonl").read_text())["line"] == 2


def test_lone_surrogates_are_replaced_and_counted(tmp_path):
    path = saved(tmp_path / "a.jsonl", b'{"text": "a\\ud83d b"}\n{"text": "\\ud83d\\ude00"}\n')
    assert tokenize(path, tmp_path / "out")["replaced"] == 1
    assert documents(tmp_path / "out") == reference("gpt-2").many(["a\ufffd b", "😀"])


@pytest.mark.parametrize(
    ("adds_eos", "options", "expected"),
    [
        (False, {}, [1, 263, 2]),
        (True, {}, [1, 263, 2]),
        (True, {"add_special": False}, [263, 2]),
        (False, {"eos_token": "<unk>"}, [1, 263, 0]),
        (True, {"eos_token": "</s>"}, [1, 263, 2]),
    ],
)
def test_append_eos_keeps_bos_and_gives_one_eos(tmp_path, adds_eos, options, expected):
    model = ModelTokenizer(variant("llama-spm", tmp_path, add_eos_token=adds_eos))
    manifest = tokenize(saved(tmp_path / "a.txt", b"a"), tmp_path / "out", model, append_eos=True, **options)
    assert documents(tmp_path / "out") == [expected]
    assert [*manifest["prefix"], 263, *manifest["suffix"]] == expected


def test_append_eos_needs_a_token(corpus, tmp_path):
    with pytest.raises(ModelError, match=r"no EOS.*eos_token"):
        begin(corpus, tmp_path / "out", "bert-bge", append_eos=True)
    with pytest.raises(UsageError, match="not one token"):
        begin(corpus, tmp_path / "out", append_eos=True, eos_token="<|end|>")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("parse_special", [False, True])
def test_a_spelled_control_token_stays_text_unless_asked(tmp_path, parse_special):
    tokenize(saved(tmp_path / "a.txt", b"a<|endoftext|>"), tmp_path / "out", parse_special=parse_special)
    assert (50256 in documents(tmp_path / "out")[0]) == parse_special


def test_max_length_drops_or_truncates_text(corpus, tmp_path):
    whole = reference("gpt-2").many(TEXTS)
    overlong = sum(len(ids) >= 20 for ids in whole)
    options = {"max_length": 20, "append_eos": True, "shard_size": 5000}
    assert tokenize(corpus, tmp_path / "a", **options)["dropped"] == overlong > 0
    assert documents(tmp_path / "a") == [[*ids, 50256] for ids in whole if len(ids) < 20]
    assert tokenize(corpus, tmp_path / "b", overlong="truncate", **options)["truncated"] == overlong
    assert documents(tmp_path / "b") == [[*ids[:19], 50256] for ids in whole]


def test_chats_get_masks_and_those_left_out_are_counted(tmp_path):
    question_only = {"messages": [{"role": "user", "content": "Anyone?"}]}
    rows = [chat_row("Hi", "Hello"), question_only, chat_row("Long?", "very " * 99), chat_row("Bye", "See you")]
    path = saved(tmp_path / "a.jsonl.gz", gzip.compress(jsonl(rows)))
    options = {"chat": True, "chat_template": CHATML, "max_length": 50, "max_rejects": 1, "shard_size": 1000}
    manifest = tokenize(path, tmp_path / "out", "qwen2", **options)
    dataset = open_dataset(tmp_path / "out")
    learned = [shipped_model("qwen2").vocabulary.decode(dataset[i][dataset.mask(i) == 1]) for i in (0, 1)]
    assert learned == [b"Hello<|im_end|>", b"See you<|im_end|>"]
    assert [dataset.source(i).line for i in (0, 1)] == [1, 4]
    assert [manifest[name] for name in ("documents", "rejected", "dropped", "learned")] == [2, 1, 1, 5]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"chat": True, "append_eos": True}, "append_eos=True is for plain text"),
        ({"chat_template": CHATML}, "chat_template needs chat=True"),
        ({"overlong": "truncate"}, "needs max_length"),
        ({"eos_token": "<|endoftext|>"}, "needs append_eos=True"),
        ({"count": True, "format": "raw"}, "takes no format"),
        ({"max_length": 1, "append_eos": True}, "no room"),
    ],
)
def test_an_option_without_effect_is_refused(corpus, tmp_path, options, message):
    with pytest.raises(UsageError, match=message):
        begin(corpus, tmp_path / "out", **options)


@pytest.mark.parametrize("with_out", [False, True])
def test_a_count_has_the_totals_and_leaves_nothing(corpus, tmp_path, monkeypatch, with_out):
    manifest = tokenize(corpus, tmp_path / "out", shard_size=5000)
    before = contents(tmp_path)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    job = begin(corpus, tmp_path / "out" if with_out else None, shard_size=5000, count=True)
    job.shard(0)
    assert {Path(name).suffix for name in contents(tmp_path).keys() - before} == {".json"}
    counted = job.complete()
    assert all(counted[name] == manifest[name] for name in ("documents", "tokens", "lengths", "bytes_per_token"))
    assert contents(tmp_path) == before
    assert not list(tmp_path.rglob(".*"))


def test_files_from_takes_a_list_as_an_editor_saves_it(tmp_path):
    first, _ = saved(tmp_path / "é 1.txt", b"one"), saved(tmp_path / "sub/2.txt", b"two")
    listing = saved(tmp_path / "list", f"\ufeffsub/2.txt\r\n\r\n{first}".encode())
    tokenize([], tmp_path / "out", files_from=listing, cwd=str(tmp_path))
    assert documents(tmp_path / "out") == reference("gpt-2").many(["two", "one"])
    with pytest.raises(InputError, match="line 1: not a path"):
        begin([], tmp_path / "other", files_from=saved(tmp_path / "list", "a.txt".encode("utf-16")))
    with pytest.raises(InputError, match="names no data file"):
        begin([], tmp_path / "other", files_from=saved(tmp_path / "list", b"\n"))


@pytest.mark.parametrize("name", ["data", "data/out"])
def test_output_among_the_inputs_is_not_read_on_a_resume(tmp_path, name):
    saved(tmp_path / "data/a.jsonl", jsonl([*TEXTS, {}]))
    saved(tmp_path / "data/README.md", b"About")
    first, second = (tokenize(str(tmp_path / "data"), tmp_path / name, max_rejects=1) for _ in range(2))
    assert first["plan"] == second["plan"]
    assert "tokenmill's output" in {each["reason"] for each in second["skipped"]["files"]}
    assert [os.path.basename(each["file"]) for each in first["skipped"]["files"]] == ["README.md"]
