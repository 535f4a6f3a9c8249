"""`tokenmill.Tokenizer`, as a program uses it."""

import multiprocessing
import os
import pickle
import random
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.support.redis import eventually
from tests.support.reference import reference, shipped_model
from tests.support.texts import hard_texts, tiny, variant
from tokenmill import Chat, Tokenizer, Trusted
from tokenmill.errors import InputError, ModelError, UsageError
from tokenmill_worker.tokenizer.vocabulary import UNKNOWN
from tools.llama_source import vocabulary

KINDS = ("llama-bpe", "gpt-2", "llama-spm", "bert-bge", "nomic-bert-moe")
TEMPLATE = "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"


def run_python(script, *arguments):
    return subprocess.run([sys.executable, "-c", f"if True:\n{script}", *arguments], capture_output=True, text=True)


@pytest.mark.slow
@pytest.mark.parametrize("name", KINDS)
@pytest.mark.parametrize("options", [{}, {"add_special": False, "parse_special": True}])
def test_every_call_gives_llama_cpps_ids(name, options):
    tokenizer = shipped_model(name)
    texts = [text.decode() for text in hard_texts(tokenizer.vocabulary, 60, valid=True)] + ["long é語🦙 " * 900]
    expected = reference(name).many(texts, **{"add_special": True} | options)
    assert [tokenizer.encode(text, **options) for text in texts] == expected
    assert [ids.tolist() for ids in tokenizer.encode_batch(iter(texts), **options)] == expected
    assert [tokenizer.count(text, **options) for text in texts] == tokenizer.count_batch(texts, **options)
    assert tokenizer.count_batch(texts, engine="llama.cpp", **options) == list(map(len, expected))


@pytest.mark.parametrize("top", [0x7F, 0xFF, 0xFFFF, 0x10FFFF])
def test_every_character_of_each_width_of_string(top):
    tokenizer, chance = shipped_model("gpt-2"), random.Random(top)
    letters = [chr(code) for code in range(0, top + 1, 1 + top // 0x10000) if not 0xD800 <= code < 0xE000]
    texts = [
        "".join(letter + "a" * chance.choice((0, 0, 0, 11)) for letter in letters[at : at + 21])
        for at in range(0, len(letters), 21)
    ]
    assert [tokenizer.decode(tokenizer.encode(text)) for text in texts] == texts
    assert tokenizer.decode_batch(tokenizer.encode_batch(texts)) == texts


def test_any_document():
    tokenizer, chat = shipped_model("qwen2"), Chat([{"role": "user", "content": "Hi\ud800"}])
    assert tokenizer.encode("a\ud800b") == tokenizer.encode_batch(["a\ud800b"]).ids(0) == tokenizer.encode("a\ufffdb")
    assert tokenizer.encode(np.str_("Hi")) == tokenizer.encode("Hi", add_special=0) == [13048]
    assert tokenizer.encode(["Hi", Trusted("<|im_end|>"), 7]) == [13048, 151645, 7]
    rendered = "<|im_start|>user\nHi\ufffd<|im_end|>\n"
    assert tokenizer.encode(chat, chat_template=TEMPLATE) == tokenizer.encode(rendered, parse_special=True)
    tokens = pickle.loads(pickle.dumps(tokenizer.encode_batch(["Hi<|im_end|>", ""], find_controls=True)))
    assert (tokens.pieces(0)[0], tokens.ids(1), tokens.controls) == (b"Hi", [], ["<|im_end|>"])
    assert len(tokenizer.encode_batch([])) == 0 and tokenizer.metadata["tokenizer.ggml.tokens"][13048] == "Hi"


@pytest.mark.parametrize("name", ["gpt-neox", "llama-spm", "phi-3"])
def test_decoding_joins_the_pieces_less_the_added_spaces(name):
    tokenizer, chance = shipped_model(name), random.Random(0)
    vocabulary = tokenizer.vocabulary
    ends = {token for token in vocabulary.specials.values() if not vocabulary.attribute(token) & UNKNOWN}
    longest = sorted(range(vocabulary.size), key=lambda token: len(vocabulary.piece(token)))[-20:]
    for size in (0, 1, 2, 50, 255, 256, 257, 3000):
        ids = [chance.choice(chance.choice((range(vocabulary.size), longest, [0, *ends]))) for _ in range(size)]
        opens = [
            vocabulary.adds_space and (not at or ids[at - 1] in ends) and ids[at] not in ends for at in range(size)
        ]
        expected = b"".join(
            vocabulary.piece(token).removeprefix(b" " * first) for token, first in zip(ids, opens, strict=True)
        )
        assert tokenizer.decode_batch([ids]).raw == [expected]
        for form in (list, tuple, iter, np.array, lambda ids: list(np.array(ids))):
            assert tokenizer.decode(form(ids)) == expected.decode(errors="replace")


def test_a_space_that_bpe_adds_to_a_text_is_removed(tmp_path):
    keys = {"pre": "sarvam-moe", "merges": ["▁ a"], "metaspace.prepend_scheme": "first", "token_type": [3, 1, 1, 1]}
    ends = {"bos_token_id": 0, "eos_token_id": 0, "add_bos_token": False}
    tokenizer = Tokenizer(tiny(tmp_path / "m.gguf", "gpt2", ["</s>", "▁", "a", "▁a"], **keys, **ends))
    ids = tokenizer.encode("a</s> a", parse_special=True)
    assert ids == [3, 0, 3] and tokenizer.decode(ids) == "a</s> a"
    assert tokenizer.offsets("a a", engine="llama.cpp") == tokenizer.offsets("a a", engine="native") == [(0, 1), (1, 3)]


def test_mistakes_are_named():
    tokenizer = shipped_model("gpt-2")
    tokenizer.decode(tokenizer.encode("Both now take the short way."))
    for call, error, words in (
        (lambda: tokenizer.encode(b"bytes"), UsageError, "type bytes"),
        (lambda: tokenizer.encode("a", add_special_tokens=False), UsageError, "no option 'add_special_tokens'"),
        (lambda: tokenizer.encode_batch("a"), UsageError, "list of documents"),
        (lambda: tokenizer.decode([1, 50257]), InputError, "50257 is out of range"),
        (lambda: tokenizer.decode([-100]), InputError, "-100 is out of range"),
        (lambda: tokenizer.decode([2**30 + 1]), InputError, "out of range"),
        (lambda: tokenizer.decode([True]), UsageError, "list of token ids"),
        (lambda: tokenizer.decode([[1]]), UsageError, "flat list"),
        (lambda: tokenizer.decode_batch([[1], [50257]]), InputError, "Document 1: Token id"),
        (lambda: Tokenizer(None), UsageError, "must be a path"),
        (lambda: Tokenizer("missing.gguf"), ModelError, "missing.gguf"),
    ):
        with pytest.raises(error, match=words):
            call()


def test_threads_share_one_tokenizer():
    tokenizer = Tokenizer(vocabulary("qwen2"))
    texts = [f"Thread {number} says é語. " * (3 if number % 2 else 4000) for number in range(40)]
    chats = [Chat([{"role": "user", "content": text[:99]}]) for text in texts]

    def work(number):
        ids = tokenizer.encode(texts[number])
        return ids, tokenizer.decode(ids), tokenizer.count(chats[number], chat_template=TEMPLATE)

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(work, list(range(40)) * 3)) == list(map(work, range(40))) * 3


@pytest.fixture
def busy():
    """A tokenizer, at a moment when another thread is inside its core."""
    tokenizer = Tokenizer(vocabulary("gpt-2"))
    [core], text, done = tokenizer._backend.engine()._cores, "Some words. " * 4_000_000, threading.Event()

    def work():
        while not done.is_set():
            tokenizer.count(text)

    (thread := threading.Thread(target=work)).start()
    while not core.users:
        pass
    yield tokenizer
    done.set()
    thread.join()


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two cores")
def test_a_thread_does_not_wait_for_anothers_text(busy):
    def takes_a_second_core():
        assert busy.encode("Hello") == [15496]
        return len(busy._backend.engine()._cores) == 2

    # A call that falls between two of the other thread's needs none.
    eventually(takes_a_second_core)


def test_a_fork_while_another_thread_tokenizes(busy):
    busy._backend.engine()._most_cores = 1
    check = lambda: sys.exit(busy.encode("Hello") != busy.encode("Hello", engine="llama.cpp"))  # noqa: E731
    (child := multiprocessing.get_context("fork").Process(target=check)).start()
    child.join(60)
    child.kill()
    assert child.exitcode == 0


def test_a_pickle_names_the_same_tokenizer(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(vocabulary("gpt-2"), "model.gguf")
    tokenizer = Tokenizer("model.gguf", overrides={"tokenizer.ggml.add_bos_token": True})
    data = pickle.dumps(tokenizer)
    monkeypatch.chdir("/")
    script = f"  import pickle; print(pickle.loads({data!r}).encode('Hello'))"
    assert run_python(script).stdout == "[50256, 15496]\n"
    os.replace(variant("gpt-2", tmp_path, pre="qwen2"), tmp_path / "model.gguf")
    with pytest.raises(ModelError, match="has changed since"):
        pickle.loads(data)


def test_beside_a_programs_own_llama_cpp(tmp_path, monkeypatch):
    monkeypatch.setenv("TOKENMILL_CACHE", str(tmp_path))
    script = """
        import sys, threading, llama_cpp
        from tokenmill import Tokenizer
        changed = {"tokenizer.ggml.bos_token_id": 2}
        llama = llama_cpp.Llama(sys.argv[1], vocab_only=True, verbose=False, kv_overrides=changed)
        lines = []
        callback = llama_cpp.llama_log_callback(lambda level, line, data: lines.append(line))
        llama_cpp.llama_log_set(callback, None)
        print("Ours from here", end="", file=sys.stderr, flush=True)
        tokenizer = Tokenizer(llama)
        ids = tokenizer.encode("</s>Hello", parse_special=True, engine="llama.cpp")
        print(len(lines), ids == llama.tokenize(b"</s>Hello", special=True), ids, b"BOS" in lines[0])
        once = len(lines)
        # While one of our calls runs, too.
        from tokenmill_worker.llama import on_large_stack
        theirs = threading.Thread(target=lambda: llama.tokenize(b"</s>", special=True))
        on_large_stack(lambda: (theirs.start(), theirs.join()))
        print(len(lines) == 2 * once)
    """
    done = run_python(script, str(vocabulary("llama-spm")))
    assert done.stdout == "0 True [2, 2, 15043] True\nTrue\n" and done.stderr.endswith("Ours from here")


def test_it_starts_no_process_and_says_what_to_install():
    script = """
        import os, sys
        sys.addaudithook(lambda event, _: event.startswith(("os.fork", "os.posix_spawn", "subprocess")) and os._exit(3))
        from tokenmill import Tokenizer
        unused = {"llama_cpp", "pyarrow", "redis", "jinja2", "tokenizers", "subprocess", "tokenmill.jobs.files"}
        print(Tokenizer(sys.argv[1]).count("Hello"), sys.modules.keys() & unused)
    """
    assert run_python(script, str(vocabulary("gpt-2"))).stdout == "1 set()\n"
    alone = run_python("""
        import sys, tokenmill.tokenizer
        from importlib.machinery import PathFinder
        sys.meta_path[:] = [finder for finder in sys.meta_path if finder.__module__.startswith("_frozen")]
        sys.path[:] = [folder for folder in sys.path if not PathFinder.find_spec("tokenmill_worker", [folder])]
        tokenmill.Tokenizer("model.gguf")
    """)
    assert "Tokenizer needs tokenmill's workers" in alone.stderr and "pip install" in alone.stderr
