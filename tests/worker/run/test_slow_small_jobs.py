"""Small jobs that would run the weights for many minutes, on one real worker."""

import numpy as np
import pytest

from tests.support import tiny_models as tiny
from tests.support.datasets import jsonl, saved
from tests.support.fleet import Daemon
from tests.support.redis import RedisServer, eventually
from tokenmill import Client, Tokenizer, jobs
from tokenmill.errors import JobCancelledError
from tokenmill.results import read_result
from tokenmill_worker.run import worker as worker_module
from tokenmill_worker.run.worker import Worker

TEXTS = tiny.sentences(3)


@pytest.fixture(scope="module")
def slow_model(tmp_path_factory):
    return tiny.decoder(tmp_path_factory.mktemp("model") / "slow.gguf", width=1024, context=256)


@pytest.fixture(scope="module", params=["local", "fleet"])
def served(request, slow_model, tmp_path_factory):
    if request.param == "local":
        with Client(workers=1) as client:
            yield client, str(slow_model)
        return
    with (
        RedisServer(tmp_path_factory.mktemp("redis")) as redis,
        Daemon(redis.url, {"m": slow_model}, root=slow_model.parent),
        Client(redis.url) as client,
    ):
        yield client, "m"


@pytest.mark.slow
def test_a_slow_job_lets_quick_ones_in_and_stops_when_it_is_cancelled(served, slow_model):
    client, model = served
    expected = [tiny.loss(slow_model, ids) for ids in Tokenizer(slow_model).encode_batch(TEXTS)]
    document = "a" * 900_000
    first, second, quick = client.submit_many(
        [
            jobs.ScoreSpec(model=model, documents=[document]),
            jobs.EmbedSpec(model=model, documents=[document], pooling="mean"),
            jobs.ScoreSpec(model=model, documents=TEXTS),
        ]
    )
    np.testing.assert_allclose(quick.result(120), expected, atol=2e-3)
    assert client.count(["the"], model=model, timeout=120) == [4]
    assert (first.status().state, second.status().state) == ("running", "queued")

    first.cancel()
    eventually(lambda: second.status().state == "running", "the first job's end")
    np.testing.assert_allclose(client.score(TEXTS, model=model).result(120), expected, atol=2e-3)
    second.forget()
    first.retry()
    eventually(lambda: first.status().state == "running", "the second job's end")
    first.cancel()
    with pytest.raises(JobCancelledError):
        first.result(120)


def test_a_task_behind_a_slow_job_moves_to_another_worker(slow_model, redis_server, tmp_path):
    file, models = saved(tmp_path / "in.jsonl", jsonl(TEXTS)), {"m": slow_model}
    with Daemon(redis_server.url, models, "--lease=3", root=tmp_path), Client(redis_server.url) as client:
        slow = client.score(["a" * 900_000], model="m")
        eventually(lambda: slow.status().state == "running", "the slow job")
        dataset = client.tokenize_dataset(file, model="m", out=tmp_path / "out")
        eventually(lambda: dataset.status().state == "running", "the same worker to take the task")
        with Daemon(redis_server.url, models, root=tmp_path):
            assert dataset.result(120)["documents"] == len(TEXTS)
            assert slow.status().state == "running"


def test_a_job_that_others_interrupt_gives_the_same_result(tmp_path, monkeypatch):
    model = str(tiny.decoder(tmp_path / "m.gguf"))
    worker, answers = Worker(model), []
    long = jobs.encode(jobs.ScoreSpec(model=model, documents=[" ".join(tiny.sentences(100))]))
    short = jobs.encode(jobs.ScoreSpec(model=model, documents=TEXTS))
    [undisturbed], [answer] = worker.run_small([long]), worker.run_small([short])

    def pause() -> bool:
        answers.extend(worker.run_small([short]))
        return False

    monkeypatch.setattr(worker_module, "PAUSE_INTERVAL", 0)
    assert read_result("score", worker.run_small([long], pause)[0]) == read_result("score", undisturbed)
    assert len(answers) > 3 and set(answers) == {answer}
