"""`tokenmill tokenize -`."""

import json
from pathlib import Path

import pytest

from tests.support.cli import Run, tokenmill
from tests.support.datasets import documents, jsonl, saved, sentences, tokenize
from tokenmill import open_dataset
from tools.llama_source import vocabulary

DATA = jsonl(sentences(200))


def piped(data: bytes, out: Path, *options: object, code: int = 0) -> Run:
    (scratch := out.with_name("tmp")).mkdir(exist_ok=True)
    arguments = ("tokenize", "-", "--model", vocabulary("gpt-2"), "--out", out, *options)
    run = tokenmill(*arguments, stdin=data, code=code, env={"TMPDIR": str(scratch)})
    assert not list(scratch.rglob("*stdin*"))
    return run


def test_it_gives_what_the_file_gives_and_never_resumes(tmp_path: Path) -> None:
    tokenize(saved(tmp_path / "a.jsonl", DATA), tmp_path / "file")
    piped(DATA + b"{\n", out := tmp_path / "out", "--shard-size", "5kB", "--max-rejects", 1, "--keep", "id")
    assert documents(out) == documents(tmp_path / "file")
    assert (open_dataset(out).source(199), open_dataset(out).kept(199)) == (("<stdin>", 200), {"id": 199})
    assert json.loads((out / "rejected.jsonl").read_text())["file"] == "<stdin>"
    assert "never resumes" in piped(DATA, out, code=2).stderr
    assert "stdin is empty" in piped(b"", out, "--overwrite", code=1).stderr
    assert len(open_dataset(out)) == 200
    piped(b'{"a": 1}\n\n{"b": 2}', out, "--overwrite", "--split-text", "line")
    assert [b"".join(open_dataset(out).pieces(index)) for index in range(2)] == [b'{"a": 1}', b'{"b": 2}']


def test_it_takes_any_format_and_its_errors_name_stdin(tmp_path: Path) -> None:
    data = b"id,text\n1,a\n2,b\n"
    assert "<stdin>, line 1: not valid JSON" in piped(data, tmp_path / "out", code=1).stderr
    assert json.loads(piped(data, tmp_path / "out", "--input-format", "csv", "--count", "--json").stdout)["tokens"] == 2


@pytest.mark.parametrize(
    ("options", "message"),
    [(["--redis", "redis://127.0.0.1:1"], "cannot read your stdin"), (["--files-from", "-"], "only once")],
)
def test_what_cannot_have_stdin_is_refused(tmp_path: Path, options: list[str], message: str) -> None:
    assert message in piped(DATA, tmp_path / "out", *options, code=2).stderr
