"""What a worker does differently on a GPU. llama.cpp is told that it has one, and runs on the processor."""

import subprocess
import sys
import threading

import numpy as np
import pytest

from tests.support import tiny_models as tiny
from tests.support.cli import tokenmill
from tests.support.datasets import Stopped, jsonl, saved
from tests.support.fleet import Daemon, site_environment
from tests.worker.llama.test_weights import CLOSE, documents, mapped
from tokenmill import Client
from tokenmill.errors import JobError, ModelError
from tokenmill_worker.llama import calls, inference
from tokenmill_worker.llama import weights as door
from tokenmill_worker.llama.inference import embeddings, losses

REASON = "no kernel image is available for execution on the device"


@pytest.fixture(scope="module")
def decoder(tmp_path_factory):
    return tiny.decoder(tmp_path_factory.mktemp("models") / "decoder.gguf", context=4096)


@pytest.fixture
def on_gpu(monkeypatch):
    def load(path, *, card: float = 80e9, host: float = 80e9) -> door.Weights:
        monkeypatch.setattr(door, "can_offload", lambda: True)
        monkeypatch.setattr(door, "free_gpu_memory", lambda: int(card))
        monkeypatch.setattr(door, "usable_memory", lambda: int(host))
        return mapped(path, gpu_layers=-1)

    return load


def test_two_contexts_give_what_one_does(decoder, on_gpu):
    weights, batch = on_gpu(decoder), documents(2500, 2100, 1500, 900, 700, 1, 0, *[9] * 300)
    weights.threads = 2
    masks = [np.arange(len(ids)) > 2060 if len(ids) == 2500 else np.ones(len(ids)) for ids in batch]
    ours, expected = (losses(each, batch, masks, context=4096) for each in (weights, mapped(decoder)))
    np.testing.assert_allclose(ours[0], expected[0], atol=CLOSE)
    assert ours[1].tolist() == expected[1].tolist()
    ours, expected = (embeddings(each, batch[2:], pooling="last") for each in (weights, mapped(decoder)))
    np.testing.assert_allclose(ours, expected, atol=CLOSE)


def test_logits_are_reduced_while_the_next_call_runs(decoder, on_gpu, monkeypatch):
    """Each reduction waits here for the call after its own, which must then have left its logits alone."""
    batch, started, reduce = documents(1100, 1101, 1102), threading.Semaphore(0), inference.token_losses
    expected, waits = losses(mapped(decoder), batch, context=2048)[0], iter([2, 1, 0])

    def late(*arguments):
        assert all(started.acquire(timeout=60) for _ in range(next(waits)))
        return reduce(*arguments)

    monkeypatch.setattr(inference, "token_losses", late)
    values, _ = losses(on_gpu(decoder), batch, context=2048, tick=lambda tokens: started.release())
    np.testing.assert_allclose(values, expected, atol=CLOSE)


def test_a_stop_between_calls_leaves_no_thread_and_both_contexts_usable(decoder, on_gpu):
    weights, batch, ticks, before = on_gpu(decoder), documents(*[1100] * 4), [], set(threading.enumerate())

    def tick(tokens):
        ticks.append(tokens)
        if len(ticks) == 2:
            raise Stopped

    with pytest.raises(Stopped):
        losses(weights, batch, context=2048, tick=tick)
    assert len(ticks) == 2 and set(threading.enumerate()) <= before
    expected = [tiny.loss(decoder, ids) for ids in batch[:2]]
    np.testing.assert_allclose(losses(weights, batch[:2], context=2048)[0], expected, atol=CLOSE)


@pytest.mark.parametrize(
    ("vocabulary", "card", "host", "outputs", "contexts"),
    [
        (128_256, 80e9, 80e9, 2048, 2),
        (201_088, 14e9, 14e9, 2048, 2),
        (262_208, 80e9, 80e9, 1024, 2),
        (128_256, 8e9, 80e9, 1024, 2),
        (128_256, 80e9, 3e9, 512, 2),
        (128_256, 0.5e9, 80e9, 256, 1),
    ],
)
def test_calls_are_as_large_as_memory_allows(decoder, on_gpu, vocabulary, card, host, outputs, contexts):
    weights = on_gpu(decoder, card=card, host=host)
    weights.vocabulary_size = vocabulary
    shape = weights.shape(100, None)
    assert (shape.batch, shape.outputs, weights.contexts_at_once(shape)) == (2048, outputs, contexts)


@pytest.mark.parametrize(("card", "again"), [(80e9, []), (1e6, [4096, 2048])])
def test_a_card_with_room_keeps_its_contexts_for_the_next_task(decoder, on_gpu, monkeypatch, card, again):
    weights, batch, made, make = on_gpu(decoder, card=card), documents(2100, 1100, 1100), [], door.LlamaContext
    monkeypatch.setattr(door, "LlamaContext", lambda *given: made.append(given[2].cells) or make(*given))
    losses(weights, batch, context=4096)
    assert made == (again or [4096, 2048, 2048])
    made.clear()
    losses(weights, batch, context=4096)
    assert made == again


def test_short_documents_fill_a_call(decoder, on_gpu):
    sizes = []
    losses(on_gpu(decoder), documents(*[9] * 512), context=64, tick=sizes.append)
    assert sizes == [2048, 2048]


def test_a_cuda_build_says_why_it_finds_no_gpu(decoder, tmp_path, monkeypatch):
    monkeypatch.setattr(door, "can_offload", lambda: False)
    mapped(decoder)
    monkeypatch.setattr(calls, "_backend_errors", ["failed to initialize CUDA: driver version is insufficient\n"])
    with pytest.raises(ModelError, match=r"no GPU \(failed to initialize CUDA: driver version is insufficient\)"):
        mapped(decoder, gpu_layers=-1)
    if sys.platform != "linux":
        return
    # A backend that needs a driver's library, which is then taken away.
    driver, build = tmp_path / "libdriver.so", ["cc", "-shared", "-xc", "/dev/null", "-o"]
    subprocess.run([*build, driver], check=True)
    subprocess.run(
        [*build, tmp_path / "libggml-cuda.so", "-Wl,--no-as-needed", f"-L{tmp_path}", "-ldriver"], check=True
    )
    driver.unlink()
    monkeypatch.setattr(calls, "_backend_errors", [])
    monkeypatch.setattr(calls, "library_path", lambda: tmp_path / "libllama.so")
    with pytest.raises(ModelError, match=r"no GPU \(libdriver.so: cannot open"):
        mapped(decoder, gpu_layers=-1)


@pytest.fixture
def faulty(tmp_path) -> dict[str, str]:
    return site_environment(tmp_path / "site", "tests.support.gpu") | {"GPU_FAULT": REASON}


def test_the_command_shows_why_llama_cpp_aborted(decoder, faulty, tmp_path):
    file = saved(tmp_path / "in.jsonl", jsonl(tiny.sentences(3)))
    run = tokenmill("score", file, "--model", decoder, "--out", tmp_path / "out", env=faulty, code=1)
    assert f"was aborted by llama.cpp (CUDA error: {REASON}; current device: 0," in run.stderr


def test_a_fleet_shows_why_llama_cpp_aborted(decoder, faulty, redis_server, tmp_path):
    file = saved(tmp_path / "in.jsonl", jsonl(tiny.sentences(3)))
    with (
        Daemon(redis_server.url, {"m": decoder}, "--attempts=1", root=tmp_path, env=faulty) as daemon,
        Client(redis_server.url) as client,
    ):
        with pytest.raises(JobError, match=f"CUDA error: {REASON}"):
            client.score(["the mill"], model="m").result(120)
        with pytest.raises(JobError, match=f"CUDA error: {REASON}"):
            client.score_dataset(file, model="m", out=tmp_path / "out").result(120)
        assert any(REASON in entry["message"] for entry in daemon.entries())
