"""`tokenize`, `show`, `verify` and `export`, run as a user runs them."""

import gzip
import json
import os
import pty
import subprocess
from pathlib import Path

import pytest

from tests import ROOT
from tests.support.chats import CHATML
from tests.support.cli import SCRIPT, tokenmill
from tests.support.datasets import chat_row, contents, documents, jsonl, saved, sentences
from tests.support.reference import reference
from tests.support.texts import variant
from tools.llama_source import vocabulary

TEXTS = sentences(400)
CHATS = ROOT / "tests/data/format-1/chats"


@pytest.fixture
def corpus(tmp_path: Path) -> Path:
    saved(tmp_path / "corpus/a.jsonl", jsonl(TEXTS[:300]))
    saved(tmp_path / "corpus/b.jsonl.gz", gzip.compress(jsonl(TEXTS[300:])))
    return tmp_path / "corpus"


def test_workers_and_dispatchers_write_the_same_files(corpus, tmp_path, fleet):
    model = ("--model", vocabulary("llama-bpe"))
    remote = ("--model", "llama3", "--redis", fleet.url)
    for name, flags in {"one": (*model, "--workers", 1), "two": (*model, "--workers", 2), "fleet": remote}.items():
        run = tokenmill("tokenize", corpus, "--out", name, "--shard-size", "5kB", "--json", *flags, cwd=tmp_path)
        assert json.loads(run.stdout) == json.loads((tmp_path / name / "manifest.json").read_text())
    assert documents(tmp_path / "one") == reference("llama-bpe").many(TEXTS, add_special=True)
    assert (
        contents(tmp_path / "one", ".npy") == contents(tmp_path / "two", ".npy") == contents(tmp_path / "fleet", ".npy")
    )

    flags = ("--format", "megatron", "--shuffle", 1, "--split", 0.1, "--part-size", "10kB")
    tokenmill("export", "one", "--out", "here", *flags, cwd=tmp_path)
    tokenmill("export", "fleet", "--out", "queued", "--redis", fleet.url, *flags, cwd=tmp_path)
    assert contents(tmp_path / "here", ".bin", ".idx") == contents(tmp_path / "queued", ".bin", ".idx") != {}


def test_a_count_needs_no_folder(corpus, tmp_path, fleet):
    expected = sum(map(len, reference("llama-bpe").many(TEXTS, add_special=True)))
    (tmp_path / "tmp").mkdir()
    for flags in (("--model", vocabulary("llama-bpe")), ("--model", "llama3", "--redis", fleet.url)):
        run = tokenmill("tokenize", corpus, "--count", "--json", *flags, env={"TMPDIR": str(tmp_path / "tmp")})
        assert json.loads(run.stdout)["tokens"] == expected
    assert not [*(tmp_path / "tmp").iterdir(), *tmp_path.parent.glob(".tokenmill-*")]
    assert "--out" in tokenmill("tokenize", corpus, "--model", "any", code=2).stderr


def test_a_list_of_files_may_come_from_stdin(corpus):
    command = ("tokenize", "--files-from", "-", "--model", vocabulary("gpt-2"), "--count", "--json")
    assert json.loads(tokenmill(*command, stdin=b"./b.jsonl.gz\n", cwd=corpus).stdout)["documents"] == 100


def test_the_summary_tells_all_that_was_left_out_or_changed(tmp_path):
    saved(tmp_path / "in/a.jsonl", b'{"text":"a\\ud83d"}\nbroken\n' + jsonl(["long " * 50]))
    saved(tmp_path / "in/README.md", b"About")
    command = ("tokenize", "in", "--model", vocabulary("gpt-2"), "--out", "out", "--max-length", 9, "--audit", 1)
    failure = tokenmill(*command, code=1, cwd=tmp_path).stderr
    assert "a.jsonl, line 2: " in failure and failure.count("\n") == 1
    summary = tokenmill(*command, "--max-rejects", 1, "--format", "raw", cwd=tmp_path).stdout
    for fact in (
        "1 record, listed in out/rejected.jsonl",
        "1 lone surrogate",
        "1 document over --max-length",
        "README.md",
        "native; llama.cpp audited 2 documents",
        "B/s",
        "<|endoftext|> (50256), added after",
        "np.memmap",
    ):
        assert fact in summary
    assert "was done before" in tokenmill(*command, "--max-rejects", 1, cwd=tmp_path).stdout


def test_a_fallback_is_explained_and_engine_native_refuses_it(tmp_path):
    command = (
        "tokenize",
        saved(tmp_path / "a.txt", b"a b"),
        "--count",
        "--model",
        variant("gpt-2", tmp_path, model="whitespace", pre="whitespace"),
    )
    assert "llama.cpp (fell back: " in tokenmill(*command).stdout
    assert "cannot use the native engine" in tokenmill(*command, "--engine", "native", code=1).stderr


def test_chat_flags_reach_the_template(tmp_path):
    saved(tmp_path / "chats.jsonl", jsonl([chat_row("Hi \x1b[2J", "Hello")]))
    saved(tmp_path / "chat.jinja", ("\ufeff{{ greeting }}" + CHATML).encode())
    command = ("tokenize", "chats.jsonl", "--model", vocabulary("qwen2"), "--out", "out", "--chat")
    assert "KEY=JSON" in tokenmill(*command, "--template-var", "greeting=Hey", code=2).stderr
    tokenmill(*command, "--chat-template", "chat.jinja", "--template-var", 'greeting="Hey"', cwd=tmp_path)
    shown = tokenmill("show", tmp_path / "out", 0).stdout
    assert "\nHey|<|im_start|>|user" in shown and "[[Hello|<|im_end|>]]" in shown
    assert "\\x1b" in shown and "\x1b" not in shown


def test_show_tells_a_line_break_from_its_spelling(tmp_path):
    source = saved(tmp_path / "a.jsonl", jsonl(["Two\nlines", "Two\\nlines"]))
    tokenmill("tokenize", source, "--model", vocabulary("qwen2"), "--out", tmp_path / "out", "--keep", "text")
    broken, spelled = (tokenmill("show", tmp_path / "out", index).stdout for index in (0, 1))
    assert broken.endswith("  Two\\nlines\n\nTwo|\\n\nlines\n")
    assert spelled.endswith("  Two\\\\nlines\n\nTwo|\\\\n|lines\n")


def test_show_draws_lengths_and_colours_the_mask():
    assert "8 to 15  1          ####" in tokenmill("show", CHATS).stdout
    assert json.loads(tokenmill("show", CHATS, 0, "--json").stdout)["pieces"][-3:] == ["Y", "o", "</s>"]
    assert "no document 1" in tokenmill("show", CHATS, 1, code=2).stderr
    ours, terminal = pty.openpty()
    subprocess.run([SCRIPT, "show", CHATS, "0"], stdout=terminal, check=True, env={"TERM": "xterm"})
    os.close(terminal)
    with open(ours, "rb", buffering=0) as screen:
        drawn = b""
        while b"o\x1b" not in drawn:
            drawn += screen.read(4096)
    assert b"5;248mH\x1b" in drawn and b"5;157mY\x1b" in drawn


def test_verify_names_the_damage_and_its_advice_mends_it(corpus, tmp_path):
    command = ("tokenize", corpus, "--model", vocabulary("gpt-2"), "--out", tmp_path / "out")
    assert "not a dataset" in tokenmill("verify", corpus, code=1).stderr
    tokenmill(*command)
    path = next(tmp_path.glob("out/shards/*.tokens.npy"))
    path.write_bytes(path.read_bytes()[:-1] + b"\xff")
    assert tokenmill("verify", tmp_path / "out", code=1).stdout == f"{path} has a wrong checksum\n"
    path.unlink()
    tokenmill(*command)
    assert "is sound: 400 documents" in tokenmill("verify", tmp_path / "out").stdout
