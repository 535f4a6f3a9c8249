"""The command line's frame and its small commands."""

import json
import os
import subprocess
import sys

import pytest

from tests.support.cli import SCRIPT, tokenmill
from tests.support.targets import model_files, target  # noqa: F401
from tokenmill.cli import summaries
from tools.llama_source import vocabulary

# ruff: noqa: F811

SPM = vocabulary("llama-spm")


def imported_by(*arguments):
    """The top-level modules of the command's own process, and not of its workers."""
    script = (
        "import atexit, sys; from tokenmill_worker.script import main; atexit.register(lambda: print(*sys.modules))"
    )
    done = subprocess.run([sys.executable, "-c", f"{script}; main()", *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return set(done.stdout.splitlines()[-1].split())


def test_encode(target):
    assert tokenmill("encode", "a</s>", "--parse-special", *target.flags("spm")).stdout == "1 263 2\n"
    run = tokenmill("encode", "a</s>", "--json", "--no-add-special", *target.flags("spm"))
    assert json.loads(run.stdout) == {"tokens": [263, 829, 29879, 29958]}
    assert "</s>" in run.stderr
    assert "--parse-special" in run.stderr


def test_pieces_are_text_or_bytes(target):
    run = tokenmill("encode", "a🦙", "--json", "--pieces", *target.flags("spm"))
    assert json.loads(run.stdout)["pieces"] == ["<s>", " a", [0xF0], [0x9F], [0xA6], [0x99]]
    assert run.stderr == ""
    assert tokenmill("encode", "\x1b", "--pieces", *target.flags("chatml")).stdout == "   215  '\\x1b'\n"


@pytest.mark.parametrize("text", ["", "\ufeff two  spaces\r\n\0é\n\n"])
def test_encode_then_decode_gives_stdin_back(target, text):
    ids = tokenmill("encode", "--no-add-special", *target.flags("spm"), stdin=text.encode()).output
    assert tokenmill("decode", *target.flags("spm"), stdin=ids).output == text.encode()


def test_decode(target):
    assert (
        tokenmill("decode", "[128000,", "791,", "4062]", *target.flags("llama3")).stdout == "<|begin_of_text|>The quick"
    )
    assert "128256" in tokenmill("decode", 128256, *target.flags("llama3"), code=1).stderr


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        (["encode", "a"], 2, "--model"),
        (["encode", "a", "--model", "nonesuch.gguf"], 1, "nonesuch.gguf"),
        (["encode", "a", "--model", "\x1b[2J.gguf"], 1, "\\x1b[2J.gguf"),
        (["encode", "a", "--model", __file__], 1, "GGUF"),
        (["encode", "caf\udce9", "--model", SPM], 1, "not UTF-8 (byte 0xe9 at offset 3)"),
        (["decode", "seven", "--model", SPM], 2, "'seven' is not a token id"),
        (["decode", "-1", "--model", SPM], 1, "out of range"),
        (["status"], 2, "--redis"),
        (["cancel", "1"], 2, "--redis"),
        (["tokenise"], 2, "tokenize"),
        ([], 2, "COMMAND"),
    ],
)
def test_a_mistake_gets_a_message_and_an_exit_code(arguments, code, message):
    run = tokenmill(*arguments, code=code)
    assert message in run.stderr
    assert run.output == b""


@pytest.fixture
def closed_pipe():
    read, write = os.pipe()
    os.close(read)
    yield write
    os.close(write)


@pytest.mark.parametrize("unbuffered", ["", "1"])
def test_a_closed_pipe_is_quiet_and_is_no_success(closed_pipe, unbuffered):
    command, env = [SCRIPT, "encode", "a", "--model", SPM], os.environ | {"PYTHONUNBUFFERED": unbuffered}
    done = subprocess.run(command, stdout=closed_pipe, stderr=subprocess.PIPE, env=env)
    assert (done.returncode, done.stderr) == (141, b"")


def test_a_closed_stderr_does_not_stop_the_work(closed_pipe):
    command, env = [SCRIPT, "encode", "</s>", "--model", SPM], os.environ | {"PYTHONUNBUFFERED": ""}
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=closed_pipe, env=env)
    assert (done.returncode, done.stdout) == (0, b"1 1533 29879 29958\n")


def test_a_terminal_that_is_not_utf8_gets_escapes():
    run = tokenmill("encode", "é", "--pieces", "--model", SPM, env={"PYTHONIOENCODING": "ascii"})
    assert "\\xe9" in run.stdout


@pytest.mark.slow
@pytest.mark.parametrize("command", summaries())
def test_help_imports_nothing_heavy(command):
    assert not imported_by(command, "--help") & {"numpy", "redis", "llama_cpp", "pyarrow", "anyio", "fastapi"}


@pytest.mark.parametrize("flag", ["--help", "--version"])
@pytest.mark.slow
def test_the_list_of_commands_imports_no_spec(flag):
    modules = imported_by(flag)
    assert not modules & {"msgspec", "json", "tokenmill.jobs.base", "tokenmill.storage"}


def test_a_local_job_leaves_heavy_imports_to_its_workers(tmp_path):
    (tmp_path / "a.jsonl").write_text('{"text": "Hello"}\n')
    modules = imported_by("tokenize", tmp_path / "a.jsonl", "--model", SPM, "--out", tmp_path / "out")
    assert not modules & {"numpy", "redis", "importlib.metadata", "anyio", "difflib"}


def test_the_api_package_alone_says_what_to_install():
    script = "import importlib.metadata as m; m.entry_points = lambda **_: []; import tokenmill.__main__"
    done = subprocess.run([sys.executable, "-c", script, "encode", "a", "--model", SPM], capture_output=True, text=True)
    assert done.returncode == 2
    assert "pip install" in done.stderr


def test_bash_completes_commands_flags_and_choices(tmp_path):
    (tmp_path / "completion").write_text(tokenmill("completion", "bash").stdout)

    def complete(*words):
        script = f"""source completion; COMP_WORDS=(tokenmill {" ".join(words)}); COMP_CWORD={len(words)}
            _shtab_tokenmill; echo "${{COMPREPLY[@]}}" """
        return subprocess.run(["bash", "-c", script], capture_output=True, text=True, cwd=tmp_path).stdout.split()

    assert complete("en") == ["encode"]
    assert complete("worker", "--gpu-l") == ["--gpu-layers"]
    assert complete("encode", "--engine", "na") == ["native"]
    assert complete("encode", "--model", "comp") == ["completion"]
