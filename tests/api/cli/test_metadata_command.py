"""`tokenmill metadata`, in its own process, on local workers and on a fleet."""

import json
import os
import shutil

import pytest

from tests.support.cli import tokenmill
from tests.support.headers import EVERY_TYPE, TENSORS, save, save_split
from tokenmill import Client
from tokenmill.gguf import Metadata, read_metadata
from tools.llama_source import vocabulary

LLAMA = {
    "general.architecture": ("string", "llama"),
    "general.file_type": ("uint32", 15),
    "llama.context_length": ("uint32", 8192),
    "tokenizer.ggml.tokens": ("array[string]", ["a", "b\n", "c"]),
}


@pytest.fixture
def models(tmp_path):
    """A folder with three good models, one of them split, two bad ones, and files that are not models."""
    folder = tmp_path / "my models [2024]"
    save(folder / "a.gguf", LLAMA, tensors=TENSORS[:2])
    save(folder / "sub" / "É.GGUF", EVERY_TYPE)
    save_split(folder / "sub", LLAMA)
    (folder / "bad.gguf").write_text("version https://git-lfs.github.com/spec/v1\n")
    (folder / "link.gguf").symlink_to("nowhere")
    (folder / "README.md").write_text("not a model")
    (folder / "._a.gguf").write_text("left by macOS")
    return folder


def test_the_plain_form(tmp_path):
    keys = LLAMA | {"long": ("string", "x" * 100), "odd\x1b": ("string", b"\x1b[2J\n\xff")}
    printed = tokenmill("metadata", save(tmp_path / "m.gguf", keys, tensors=TENSORS[:2])).stdout
    rows = [line.split() for line in printed.splitlines()]
    assert rows[0] == ["general.architecture", "string", "llama"]
    assert rows[3] == ["tokenizer.ggml.tokens", "array[string]", "(3)", "['a',", r"'b\n',", "'c']"]
    assert rows[4] == ["long", "string", "x" * 57 + "..."]
    assert rows[5] == [r"odd\x1b", "string", r"\x1b[2J\n\xff"]
    assert ["token_embd.weight", "Q4_K", "256", "x", "10", "0"] in rows
    assert rows[-1] == ["total", "2", "2,816", "2.5", "kB"]


def test_json_is_a_line_for_each_file_and_needs_no_worker(tmp_path):
    paths = [save(tmp_path / "m.gguf", EVERY_TYPE, tensors=TENSORS), vocabulary("llama-spm")]
    run = tokenmill("metadata", "--json", *paths, env={"PYTHONPROFILEIMPORTTIME": "1"})
    lines = run.output.splitlines()
    assert [Metadata.from_json(line) for line in lines] == [read_metadata(path) for path in paths]
    assert list(json.loads(lines[0])) == ["version", "byte_order", "metadata", "types", "tensors"]
    assert "orjson" in run.stderr and "numpy" not in run.stderr


def test_one_key(tmp_path):
    path = save(tmp_path / "m.gguf", LLAMA | {"template": ("string", "one\ntwo\x07" * 20)})
    assert tokenmill("metadata", path, "--key", "template").stdout == "one\ntwo\\x07" * 20 + "\n"
    assert tokenmill("metadata", path, "--key", "tokenizer.ggml.tokens").stdout == "a\nb\\n\nc\n"
    assert json.loads(tokenmill("metadata", path, "--key", "template", "--json").stdout) == "one\ntwo\x07" * 20
    assert "Did you mean llama.context_length?" in tokenmill("metadata", path, "--key", "context_length", code=1).stderr


def test_a_summary_goes_on_past_bad_files(models):
    run = tokenmill("metadata", models, models / "missing.gguf", "--summary", "--json", code=1)
    rows = [json.loads(line) for line in run.stdout.splitlines()]
    columns = ("architecture", "parameters", "quantization", "context", "vocabulary")
    assert {os.path.relpath(row["model"], models): [row[name] for name in columns] for row in rows} == {
        "a.gguf": ["llama", 2816, "Q4_K_M", 8192, 3],
        "sub/big-00001-of-00003.gguf": ["llama", 960, "Q4_K_M", 8192, 3],
        "sub/É.GGUF": ["unheard-of", 0, None, None, None],
    }
    errors = run.stderr.splitlines()
    assert len(errors) == 3 and "Git LFS" in errors[0] and "missing.gguf does not exist" in errors[2]
    table = tokenmill("metadata", "*/a.gguf", "--summary", cwd=models.parent).stdout.splitlines()
    assert table[1].split()[-7:] == ["llama", "2,816", "Q4_K_M", "8,192", "3", "2.5", "kB"]


def test_a_folder_without_models_is_an_error(tmp_path):
    assert "has no .gguf file" in tokenmill("metadata", tmp_path, code=1).stderr


@pytest.mark.parametrize("on_fleet", [False, True])
def test_a_folder_is_mirrored_once(models, tmp_path, request, on_fleet):
    out = tmp_path / "out"
    redis = ["--redis", request.getfixturevalue("fleet").url] if on_fleet else []

    def mirror():
        result = json.loads(tokenmill("metadata", models, "--out", out, "--json", *redis, code=1).stdout)
        return result["written"], result["unchanged"], [os.path.basename(row["model"]) for row in result["failed"]]

    def stamps():
        return {str(path.relative_to(out)): path.stat().st_mtime_ns for path in out.rglob("*") if path.is_file()}

    assert mirror() == (3, 0, ["bad.gguf", "link.gguf"])
    first = stamps()
    assert sorted(first) == ["a.gguf.json", "sub/big-00001-of-00003.gguf.json", "sub/É.GGUF.json"]
    assert Metadata.from_json((out / "sub/É.GGUF.json").read_bytes()) == read_metadata(models / "sub/É.GGUF")
    assert mirror() == (0, 3, ["bad.gguf", "link.gguf"])
    assert stamps() == first

    save(models / "bad.gguf", LLAMA)
    (models / "sub/big-00003-of-00003.gguf").unlink()
    assert mirror() == (2, 2, ["link.gguf"])
    assert len(json.loads((out / "sub/big-00001-of-00003.gguf.json").read_bytes())["tensors"]) == 2


def test_a_mirror_of_many_models_spares_files_that_are_not_its_own(tmp_path):
    for number in range(30):
        save(tmp_path / f"{number}.gguf", {"number": ("uint8", number)})
    (tmp_path / "7.gguf.json").write_text('{"mine": 1}')
    run = tokenmill("metadata", tmp_path, "--out", tmp_path, code=1)
    assert run.stdout == "29 written, 0 unchanged, 1 failed\n"
    assert "7.gguf.json was not written by a metadata job" in run.stderr
    assert (tmp_path / "7.gguf.json").read_text() == '{"mine": 1}'
    assert json.loads((tmp_path / "29.gguf.json").read_text())["metadata"] == {"number": 29}


def test_two_models_are_never_written_to_one_file(tmp_path):
    paths = [save(tmp_path / folder / "m.gguf", LLAMA) for folder in "ab"]
    assert "would both be written" in tokenmill("metadata", *paths, "--out", tmp_path / "out", code=2).stderr
    assert not (tmp_path / "out").exists()


def test_a_served_name_wins_over_a_file(fleet, tmp_path):
    save(tmp_path / "llama3", LLAMA)
    save(tmp_path / "other.gguf", EVERY_TYPE)
    lines = tokenmill("metadata", "llama3", "other.gguf", "--json", "--redis", fleet.url, cwd=tmp_path).output
    served, other = map(Metadata.from_json, lines.splitlines())
    assert len(served["tokenizer.ggml.tokens"]) == 128_256
    assert "tokenizer.ggml.add_bos_token" not in served
    assert (served.tokenizer["bos_token_id"], served.tokenizer["add_bos_token"]) == (128_000, True)
    assert (other, other.tokenizer) == (read_metadata(tmp_path / "other.gguf"), None)

    tokenmill("metadata", "llama3", "--out", "out", "--redis", fleet.url, cwd=tmp_path)
    assert Metadata.from_json((tmp_path / "out/llama3.json").read_bytes()) == served


def test_an_unknown_name_gets_the_served_ones(fleet, tmp_path):
    assert "llama3" in tokenmill("metadata", "lama3", "--redis", fleet.url, cwd=tmp_path, code=1).stderr


def test_a_remote_model_tokenizes_from_its_header(web):
    os.truncate(shutil.copy(vocabulary("llama-spm"), web.folder / "model.gguf"), 40 * 10**9)
    with Client() as client:
        assert client.tokenize(["Hello"], model=f"{web.url}/model.gguf").result()[0].tolist() == [1, 15043]
    assert web.sent <= 2 * vocabulary("llama-spm").stat().st_size + 10**6
