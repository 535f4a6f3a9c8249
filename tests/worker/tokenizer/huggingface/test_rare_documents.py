"""Loading the library for a rare document holds up no other: a server has loaded it, and threads have a helper."""

import gc
import multiprocessing
import pickle
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from tests.support.fleet import Daemon, site_environment
from tests.support.huggingface import build
from tests.support.library_loads import LOADED
from tests.support.serve import Server
from tokenmill import Client, Tokenizer, Trusted
from tokenmill_worker.tokenizer import batches
from tokenmill_worker.tokenizer.huggingface import helper, model
from tokenmill_worker.tokenizer.huggingface.engine import TokenizersEngine

pytestmark = pytest.mark.slow

# Each needs the library with "t5", and the last its second copy too. With "qwen", the second does.
RARE = ["a \U00020000 b", "a <mask> b", "a </s> b"]


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    return {name: build(name, tmp_path_factory.mktemp(name)) for name in ("qwen", "t5")}


@pytest.fixture
def expected(folders):
    return [Tokenizer(folders["t5"]).encode(text, engine="tokenizers") for text in RARE]


@pytest.fixture
def other_thread(monkeypatch):
    monkeypatch.setattr(model, "has_other_threads", helper.has_other_threads)
    ended = threading.Event()
    (thread := threading.Thread(target=ended.wait)).start()
    yield
    ended.set()
    thread.join()


def helped(folder):
    """A tokenizer whose helper has started, and that process."""
    tokenizer, before = Tokenizer(folder), set(psutil.Process().children())
    tokenizer.encode(RARE[0])
    [process] = set(psutil.Process().children()) - before
    return tokenizer, process


@pytest.mark.parametrize("name", ["qwen", "t5"])
def test_a_program_with_threads_never_runs_the_library_itself(folders, name, other_thread, monkeypatch):
    def answers(tokenizer, **options):
        documents = [*RARE, [Trusted("<s>"), RARE[0], 7, RARE[1]], "Plain."]
        ids = [row.tolist() for row in tokenizer.encode_batch(documents, **options)]
        return ids, [tokenizer.offsets(text, **options) for text in RARE]

    expected, tokenizer = answers(Tokenizer(folders[name]), engine="tokenizers"), Tokenizer(folders[name])
    monkeypatch.setattr(TokenizersEngine, "_stretch", lambda *_, **__: pytest.fail("The library ran here."))
    assert answers(tokenizer) == expected


def test_other_documents_pass_one_that_waits_for_the_library(folders, expected, other_thread):
    tokenizer, process = helped(folders["t5"])
    plain = tokenizer.encode("Plain.")
    process.suspend()
    with ThreadPoolExecutor() as threads:
        try:
            rare = [threads.submit(tokenizer.encode, text) for text in RARE]
            assert all(tokenizer.encode("Plain.") == plain for _ in range(1000))
            assert not rare[0].done()
        finally:
            process.resume()
    assert [each.result() for each in rare] == expected


def test_the_helper_ends_with_its_tokenizer(folders, other_thread):
    tokenizer, process = helped(folders["t5"])
    del tokenizer
    gc.collect()
    assert not process.is_running()


def test_a_helper_that_dies_costs_no_document(folders, expected, other_thread):
    tokenizer, process = helped(folders["t5"])
    process.kill()
    process.wait()
    assert list(map(tokenizer.encode, RARE)) == expected


def test_a_helper_that_cannot_start_costs_no_document(folders, expected, other_thread, monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "executable", str(tmp_path / "absent"))
    assert list(map(Tokenizer(folders["t5"]).encode, RARE)) == expected


def test_an_interrupted_call_leaves_no_answer_for_the_next(folders, expected, other_thread, monkeypatch):
    def interrupt(file):
        raise KeyboardInterrupt

    tokenizer, _ = helped(folders["t5"])
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(pickle, "load", interrupt)
        tokenizer.encode(RARE[2])
    assert list(map(tokenizer.encode, RARE)) == expected


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_leaves_its_parents_helper_alone(folders, expected, other_thread):
    def in_child():
        with ThreadPoolExecutor(1) as threads:
            sys.exit(list(threads.map(tokenizer.encode, RARE)) != expected)

    tokenizer, process = helped(folders["t5"])
    process.suspend()
    try:
        (child := multiprocessing.get_context("fork").Process(target=in_child)).start()
        child.join(120)
        child.kill()
    finally:
        process.resume()
    assert child.exitcode == 0
    assert list(map(tokenizer.encode, RARE)) == expected
    assert process.is_running()


def test_the_threads_of_a_batch_are_no_reason_for_a_helper(monkeypatch):
    pooled = batches._pool(0).submit(threading.current_thread).result()
    monkeypatch.setattr(threading, "enumerate", lambda: [threading.main_thread(), pooled])
    assert not helper.has_other_threads()


@pytest.mark.parametrize("name", ["qwen", "t5"])
def test_a_server_loads_nothing_once_it_takes_requests(folders, name, tmp_path):
    Tokenizer(folders[name])
    env = site_environment(tmp_path / "site", "tests.support.library_loads")
    with Server("--model", folders[name], cwd=tmp_path, env=env) as server:
        server.post("/api/tokenize", documents=RARE, offsets=True)
        before, _, after = server.log().partition("Serving on")
        assert LOADED in before
        assert LOADED not in after
        assert not psutil.Process(server.process.pid).children()


def test_a_worker_loads_nothing_once_it_is_ready(folders, expected, redis_server, tmp_path):
    url = redis_server.url
    env = site_environment(tmp_path / "site", "tests.support.library_loads")
    with Daemon(url, {"t5": folders["t5"]}, root=tmp_path, env=env) as daemon, Client(url) as client:
        loads = daemon.log().count(LOADED)
        assert [row.tolist() for row in client.tokenize(RARE, model="t5").result()] == expected
        assert daemon.log().count(LOADED) == loads > 0
        assert "is no GGUF" in daemon.log()
