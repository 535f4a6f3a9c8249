"""A batch gives the same results on any number of threads."""

import multiprocessing
import os
import random
import threading
from pathlib import Path

import numpy as np
import pytest

from tests.support.huggingface import build
from tests.support.small_vocabularies import native, pair_merges, write
from tests.support.texts import hard_texts
from tokenmill import Chat, Tokenizer
from tokenmill.errors import InputError, UsageError
from tokenmill_worker import _core
from tokenmill_worker.cpus import usable_cores
from tokenmill_worker.tokenizer import ModelTokenizer, batches
from tools.llama_source import vocabulary


@pytest.fixture
def small_shares(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(batches, "THREAD_SHARE", 200)
    monkeypatch.setattr("tokenmill_worker.tokenizer.engines.native.usable_cores", lambda: 4)


@pytest.fixture(scope="module")
def gpt2() -> Tokenizer:
    return Tokenizer(vocabulary("gpt-2"))


@pytest.mark.usefixtures("small_shares")
@pytest.mark.parametrize("name", ["qwen", "gemma", "bert", "t5"])
def test_threads_change_no_result(name: str, tmp_path: Path) -> None:
    tokenizer = ModelTokenizer(build(name, tmp_path))
    texts = [text.decode() for text in hard_texts(tokenizer.vocabulary, 300, valid=True)] + ["", "cafe\u0301", ""]
    expected = [tokenizer.encode(text) for text in texts]
    alone = batches.encode_texts(tokenizer.engine(), texts, add_special=True, parse_special=False, threads=1)
    for threads in (2, 4):
        assert [ids.tolist() for ids in tokenizer.encode_batch(texts, threads=threads)] == expected
        assert tokenizer.count_batch(texts, threads=threads) == list(map(len, expected))
        assert tokenizer.decode_batch(expected, threads=threads) == list(map(tokenizer.decode, expected))
        spread = batches.encode_texts(tokenizer.engine(), texts, add_special=True, parse_special=False, threads=threads)
        assert (list(spread.by_library), list(spread.normalized)) == (list(alone.by_library), list(alone.normalized))


@pytest.mark.usefixtures("small_shares")
def test_odd_documents_in_a_large_batch(gpt2: Tokenizer) -> None:
    texts = ["Some words. " * 20] * 50
    for odd in ("a\ud800b", ["a", 5], Chat([{"role": "user", "content": "Hi"}])):
        options = {"chat_template": "{{ messages[0].content }}"}
        assert gpt2.count_batch([*texts, odd], threads=3, **options)[-1] == gpt2.count(odd, **options)
    with pytest.raises(InputError, match="Document 50"):
        gpt2.decode_batch([[5] * 100] * 50 + [[10**6]], threads=3)


def test_a_sibling_has_the_same_tables_while_the_first_is_busy() -> None:
    engine, chance = ModelTokenizer(vocabulary("gpt-2")).engine(), random.Random(0)
    # Enough new words for the cache to grow.
    texts = [" ".join("".join(chance.choices("etaoins", k=8)) for _ in range(1000)) for _ in range(100)]
    results = []
    busy = threading.Thread(target=lambda: results.append(engine.encode_texts(texts, False, False).ids))
    busy.start()
    sibling = engine._first.sibling()
    busy.join()
    for _ in range(2):
        assert np.array_equal(sibling.encode_texts(texts, False, False)[0], results[0])


def test_a_small_batch_wakes_no_thread(gpt2: Tokenizer, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.delattr(batches, "_pool")
    for count in (1, 10, 1000):
        assert gpt2.count_batch(["Hello world"] * count, threads=8) == [2] * count


def test_the_number_of_threads(gpt2: Tokenizer, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.delenv("TOKENMILL_THREADS", raising=False)
    assert batches.thread_count(None) == usable_cores()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.map(batches.thread_count, [None, 3]) == [1, 3]
    monkeypatch.setenv("TOKENMILL_THREADS", "5")
    assert (batches.thread_count(None), batches.thread_count(2)) == (5, 2)
    monkeypatch.setenv("TOKENMILL_THREADS", "many")
    with pytest.raises(UsageError, match="TOKENMILL_THREADS must be"):
        batches.thread_count(None)
    for wrong in (0, -1, 1.5, True, "2"):
        with pytest.raises(UsageError, match="threads must be"):
            gpt2.encode_batch(["a"], threads=wrong)


@pytest.mark.usefixtures("small_shares")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_threads_work_on_both_sides_of_a_fork(gpt2: Tokenizer) -> None:
    texts = ["Some words. " * 20] * 50
    expected = gpt2.count_batch(texts, threads=3)
    if not (child := os.fork()):
        try:
            os._exit(gpt2.count_batch(texts, threads=3) != expected or threading.active_count() < 2)
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0
    assert gpt2.count_batch(texts, threads=3) == expected


def test_the_decoder_reads_arrays_and_numpy_integers() -> None:
    tokenizer = ModelTokenizer(vocabulary("gpt-2"))
    decoder, ids = tokenizer.vocabulary.decoder, [15496, 995]
    for kind in (np.uint16, np.int32, np.uint32, np.int64, np.uint64):
        assert decoder.to_text(np.array(ids, kind)) == decoder.to_text(list(np.array(ids, kind))) == "Hello world"
    wrong = (np.array([-1]), np.array([2**32 + 5]), np.array([1.0]), np.array([ids]), np.array(ids, ">u4"), b"ab")
    assert [decoder.to_text(each) for each in (*wrong, [np.True_], [True], [np.int64(-1)])] == [None] * 9
    assert [decoder.piece(each) for each in (995, np.int64(995), -1, 50257, "a")] == [b" world"] * 2 + [None] * 3
    assert tokenizer.engine().to_lists(np.array(ids, np.uint16), np.array([0, 0, 2], np.uint64)) == [[], ids]


@pytest.mark.parametrize("instructions", _core.instruction_sets())
def test_strings_of_every_width_become_their_utf8(instructions: str, tmp_path: Path) -> None:
    core = native(write(tmp_path / "bytes.gguf", pair_merges(["x"], ["y"])), instructions=instructions)
    chance, edges = random.Random(0), "a\x7f\x80\xff\u0100\u07ff\u0800\ud7ff\ue000\uffff\U00010000\U0010ffff"
    texts = [
        "".join(chance.choices(edges[:count], [often, *[1] * (count - 1)], k=chance.randrange(150)))
        for count in range(1, len(edges) + 1)
        for often in (1, 100) * 10
    ]
    assert core.encode_texts(texts, False, False).ids.astype(np.uint8).tobytes() == "".join(texts).encode()
    for at in range(45):
        for wide in ("", "\U00010000"):
            assert core.encode_texts(["a" * at + "\udfff" + "é" * (44 - at) + wide], False, False) is None


def test_a_result_is_not_overwritten_while_a_part_of_it_is_held() -> None:
    tokenizer = Tokenizer(vocabulary("llama-bpe"))
    held = [tokenizer.encode_batch([f"{word} " * 50_000])[0][5:8] for word in ("one", "two", "one", "six")]
    assert list(map(tokenizer.decode, held)) == [" one" * 3, " two" * 3, " one" * 3, " six" * 3]
