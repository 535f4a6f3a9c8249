"""What a tokenizer loads on first use, beside threads and forks."""

import multiprocessing
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import tokenmill_worker.tokenizer
from tests.support.huggingface import build
from tokenmill import Chat, Tokenizer
from tokenmill_worker.tokenizer.gguf import model as gguf_model
from tokenmill_worker.tokenizer.huggingface import model as huggingface_model
from tools.llama_source import vocabulary

TEXT = "Hello  wörld"


def slowed(monkeypatch, module, name):
    """Makes a loader take a while. Gives a list with an item for each call, and an event for the first."""
    loader, calls, started = getattr(module, name), [], threading.Event()

    def load(*arguments, **options):
        calls.append(arguments)
        started.set()
        time.sleep(0.2)
        return loader(*arguments, **options)

    monkeypatch.setattr(module, name, load)
    return calls, started


@pytest.fixture(params=["tokenizer.json", "GGUF"])
def unloaded(request, tmp_path, monkeypatch):
    """A call that needs a model's library, which a warm cache has left unloaded; its result; and the loads."""
    is_gguf = request.param == "GGUF"
    model, engine = (vocabulary("llama-spm"), "llama.cpp") if is_gguf else (build("unsqueezed", tmp_path), "tokenizers")

    def use(tokenizer):
        chat = Chat([{"role": "user", "content": TEXT}])
        return tokenizer.offsets(TEXT, engine=engine), tokenizer.encode(chat, chat_template="{{ messages[0].content }}")

    expected, tokenizer = use(Tokenizer(model)), Tokenizer(model)
    loader = (gguf_model, "load") if is_gguf else (huggingface_model, "Library")
    return lambda: use(tokenizer) == expected, *slowed(monkeypatch, *loader)


def test_twelve_threads_load_the_library_once(unloaded):
    is_right, loads, _ = unloaded
    with ThreadPoolExecutor(12) as threads:
        assert all(threads.map(lambda _: is_right(), range(12)))
    assert len(loads) == 1


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_fork_while_another_thread_loads_the_library(unloaded):
    is_right, _, started = unloaded
    (thread := threading.Thread(target=is_right)).start()
    started.wait()
    (child := multiprocessing.get_context("fork").Process(target=lambda: sys.exit(not is_right()))).start()
    child.join(60)
    child.kill()
    thread.join()
    assert child.exitcode == 0


def test_nothing_uses_the_lock_of_cached_property():
    sources = Path(tokenmill_worker.tokenizer.__file__).parent.rglob("*.py")
    assert [path.name for path in sources if "cached_property" in path.read_text()] == []
