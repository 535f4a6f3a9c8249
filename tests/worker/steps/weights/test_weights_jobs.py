"""Losses and embeddings as users get them: from real workers, through clients, commands and the server."""

import json
import os
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import openai
import psutil
import pytest

from tests.support import huggingface
from tests.support import tiny_models as tiny
from tests.support.cli import tokenmill
from tests.support.datasets import chat_row, jsonl, saved
from tests.support.fleet import Daemon
from tests.support.redis import RedisServer, eventually
from tests.support.serve import Server, refusal
from tokenmill import AsyncClient, Chat, Client, Tokenizer, jobs, limits, open_dataset
from tokenmill.dataset.verify import find_faults
from tokenmill.errors import InputError, JobCancelledError, LimitError, ModelError, UsageError
from tokenmill.results import read_result
from tokenmill_worker.llama import inference
from tokenmill_worker.run.worker import Worker
from tools.llama_source import vocabulary

CLOSE = 2e-3
TEXTS = tiny.sentences(5)


@pytest.fixture(scope="module")
def models(tmp_path_factory) -> dict:
    folder = tmp_path_factory.mktemp("models")
    return {"decoder": tiny.decoder(folder / "decoder.gguf"), "encoder": tiny.encoder(folder / "encoder.gguf")}


@pytest.fixture(scope="module", params=["local", "fleet"])
def served(request, models, tmp_path_factory):
    """A client, and what it calls each model."""
    if request.param == "local":
        with Client(workers=2) as client:
            yield client, models
        return
    with (
        RedisServer(tmp_path_factory.mktemp("redis")) as redis,
        Daemon(redis.url, models, root=tmp_path_factory.getbasetemp()),
        Client(redis.url) as client,
    ):
        yield client, {name: name for name in models}


def losses_of(path, texts) -> list[float]:
    return [tiny.loss(path, ids) for ids in Tokenizer(path).encode_batch(texts)]


def embeddings_of(path, texts) -> np.ndarray:
    return np.array([tiny.embedding(path, ids) for ids in Tokenizer(path).encode_batch(texts)])


@pytest.mark.slow
def test_small_jobs(served, models):
    client, names = served
    chat = Chat(chat_row(*TEXTS[:2])["messages"])
    tokens = Tokenizer(models["decoder"]).encode_batch([chat])
    expected = [*losses_of(models["decoder"], [*TEXTS, ""]), tiny.loss(models["decoder"], tokens[0], tokens.mask(0))]
    np.testing.assert_allclose(
        client.score([*TEXTS, "", chat], model=names["decoder"]).result(120), expected, atol=CLOSE
    )
    rows = client.embed(TEXTS, model=names["encoder"], prefix="query: ").result(120)
    np.testing.assert_allclose(rows, embeddings_of(models["encoder"], [f"query: {text}" for text in TEXTS]), atol=CLOSE)
    assert client.embed([], model=names["encoder"]).result(120).shape == (0, tiny.WIDTH)
    assert client.score([], model=names["decoder"]).result(120).shape == (0,)
    with pytest.raises(ModelError, match="is an encoder"):
        client.score(TEXTS, model=names["encoder"]).result(120)
    with pytest.raises(LimitError, match="over the limit of 1,000,000"):
        client.score(["a" * limits.MAX_TOKENS_TO_RUN], model=names["decoder"]).result(120)


def test_steps_agree_with_small_jobs(served, tmp_path):
    client, names = served
    texts = tiny.sentences(300, longest=30)
    file = saved(tmp_path / "in.jsonl", jsonl(texts))
    client.score_dataset(file, model=names["decoder"], out=tmp_path / "scored", context=64).result(120)
    client.embed_dataset(tmp_path / "scored", model=names["encoder"], out=tmp_path / "both", context=16).result(120)
    dataset = open_dataset(tmp_path / "both")
    expected = client.score(texts, model=names["decoder"], context=64).result(120)
    np.testing.assert_allclose(dataset.column("loss"), expected, atol=CLOSE)
    whole = np.array(client.count(texts, model=names["encoder"])) <= 16
    expected = client.embed(texts, model=names["encoder"], context=16).result(120)
    np.testing.assert_allclose(dataset.column("embedding")[whole], expected[whole], atol=CLOSE)
    assert 0 < dataset.steps[-1]["overlong"] == (~whole).sum()
    assert not any(queue.weights or queue.tasks for queue in client.fleet().queues)


def test_jobs_that_wait_share_calls_and_a_bad_one_fails_alone(models, monkeypatch):
    model, calls, run = str(models["encoder"]), [], inference.Weights.run
    monkeypatch.setattr(inference.Weights, "run", lambda *arguments: (calls.append(1), run(*arguments)))
    specs = [jobs.EmbedSpec(model=model, documents=[text], prefix="the " * n) for n, text in enumerate(TEXTS)]
    bad = [jobs.EmbedSpec(model=model, documents=[[10**6]]), jobs.EmbedSpec(model=model, documents=[""], context=999)]
    *results, out_of_range, too_long = Worker(model).run_small([jobs.encode(spec) for spec in specs + bad])
    assert len(calls) == 1 and isinstance(out_of_range, InputError) and isinstance(too_long, UsageError)
    expected = embeddings_of(model, [spec.prefix + spec.documents[0] for spec in specs])
    np.testing.assert_allclose([read_result("embed", result)[0] for result in results], expected, atol=CLOSE)


async def test_the_async_client(models, tmp_path):
    async with AsyncClient(workers=1) as client:
        job = await client.score_dataset(
            saved(tmp_path / "a.jsonl", jsonl(TEXTS)), model=models["decoder"], out=tmp_path / "out"
        )
        await job.result(120)
        losses = await (await client.score(TEXTS, model=models["decoder"])).result(120)
    np.testing.assert_allclose(losses, open_dataset(tmp_path / "out").column("loss"), atol=CLOSE)


def test_the_commands(models, tmp_path):
    data = jsonl([*TEXTS, "", " ".join(TEXTS * 9)]) + b"{\n"
    flags = ["--model", models["decoder"], "--context", 128, "--max-rejects", 1]
    summary = tokenmill("score", "-", *flags, "--out", tmp_path / "scored", stdin=data).stdout
    for line in (
        "1 document over 128 tokens, scored in windows",
        "1 document with nothing to score",
        "1 record, listed",
    ):
        assert line in summary
    flags = ["--model", models["encoder"], "--context", 64, "--overlong", "split", "--json"]
    manifest = json.loads(tokenmill("embed", tmp_path / "scored", *flags, "--out", tmp_path / "out").stdout)
    assert manifest["documents"] > 7 and manifest["kept"] == [
        "loss",
        "scored",
        "chunk",
        "chunk_start",
        "chunk_end",
        "embedding",
    ]


@pytest.mark.slow
def test_a_model_without_weights_is_named(tmp_path, web):
    (web.folder / "model.gguf").symlink_to(vocabulary("llama-spm"))
    with Client(workers=1) as client:
        for model, message in [
            (vocabulary("llama-spm"), "holds a vocabulary and no weights"),
            (f"{web.url}/model.gguf", "only a URL's header is fetched"),
            (huggingface.build("smollm", tmp_path), "is no GGUF"),
        ]:
            with pytest.raises(ModelError, match=message):
                client.embed(TEXTS, model=model).result(120)


def test_the_server_with_openais_client(models, tmp_path):
    path, expected = models["encoder"], embeddings_of(models["encoder"], TEXTS)
    ids = list(map(Tokenizer(path).encode, TEXTS))
    with Server("--model", path, cwd=tmp_path) as server:
        http = openai.DefaultHttpxClient(trust_env=False)
        create = openai.OpenAI(base_url=f"{server.url}/v1", api_key="dummy", http_client=http).embeddings.create
        for given, options in [(TEXTS, {}), (ids, {"encoding_format": "float", "dimensions": tiny.WIDTH})]:
            reply = create(model="any", input=given, **options)
            np.testing.assert_allclose([row.embedding for row in reply.data], expected, atol=CLOSE)
            assert [row.index for row in reply.data] == list(range(5)) and reply.model == "encoder.gguf"
            assert reply.usage.prompt_tokens == sum(map(len, ids))
        with ThreadPoolExecutor(5) as pool:
            rows = list(
                pool.map(lambda given: create(model="any", input=given).data[0].embedding, [ids[0], *TEXTS[1:]])
            )
        np.testing.assert_allclose(rows, expected, atol=CLOSE)
        for options in ({"input": []}, {"input": ["a", 1]}, {"input": "a", "dimensions": 3}, {"input": [-1]}):
            with pytest.raises(openai.BadRequestError):
                create(model="any", **options)
        # The letters of a word that the model has whole.
        foreign = [Tokenizer(path).token_id(piece) for piece in (" m", "i", "l", "l")]
        with pytest.raises(openai.BadRequestError, match="may be tiktoken"):
            create(model="any", input=[ids[0], foreign])
        (row,) = create(model="any", input=foreign, extra_body={"check_ids": False}).data
        np.testing.assert_allclose(row.embedding, tiny.embedding(path, [ids[0][0], *foreign, ids[0][-1]]), atol=CLOSE)
        assert "is an encoder" in refusal(server.http.post("/api/score", json={"documents": TEXTS}), 422)
        file = saved(tmp_path / "in.jsonl", jsonl(TEXTS))
        assert (
            server.ended(server.post("/api/embed-datasets", inputs=[file], out=str(tmp_path / "out")))["state"]
            == "done"
        )
        np.testing.assert_allclose(open_dataset(tmp_path / "out").column("embedding"), expected, atol=CLOSE)


def test_the_server_gives_losses(models, tmp_path):
    with Server("--model", models["decoder"], cwd=tmp_path) as server:
        reply = server.post("/api/score", documents=["the", ""])
    assert reply == {
        "losses": [pytest.approx(losses_of(models["decoder"], ["the"])[0], abs=CLOSE), None],
        "scored": [3, 0],
    }


def test_work_waits_for_a_worker_with_weights(models, redis_server, tmp_path):
    with (
        Daemon(redis_server.url, {"m": models["decoder"]}, "--no-weights", root=tmp_path),
        Client(redis_server.url) as client,
    ):
        small, dropped = (client.score(TEXTS, model="m") for _ in range(2))
        long = client.score_dataset(saved(tmp_path / "in.jsonl", jsonl(TEXTS)), model="m", out=tmp_path / "out")
        assert client.count(["the"], model="m") == [4]
        for job in (small, long):
            assert (job.status().state, job.status().model) == ("queued", "m")
            assert 'has the weights of "m"' in job.status().waiting
        dropped.cancel()
        with pytest.raises(JobCancelledError):
            dropped.result(120)
        assert redis_server.client().llen("tokenmill:backlog:m+weights") == client.fleet().queues[0].weights == 3
        dropped.retry()
        with Daemon(redis_server.url, {"m": models["decoder"]}, root=tmp_path):
            long.result(120)
            for losses in (small.result(120), dropped.result(120)):
                np.testing.assert_allclose(losses, open_dataset(tmp_path / "out").column("loss"), atol=CLOSE)
        assert client.models() == ["m"] and not redis_server.client().exists("tokenmill:backlog:m+weights")


def test_two_fine_tunes_never_serve_one_name_at_once(models, redis_server, tmp_path):
    tuned, flags = tiny.decoder(tmp_path / "tuned.gguf", seed=1), ["--lease=4", "--backoff=0.1"]
    with (
        Daemon(redis_server.url, {"m": models["decoder"]}, *flags, root=tmp_path) as first,
        Client(redis_server.url) as client,
    ):
        expected = client.score(TEXTS, model="m").result(120)
        with Daemon(redis_server.url, {"m": tuned}, *flags, root=tmp_path):

            def has_stood_down() -> bool:
                for job in [client.score(TEXTS, model="m") for _ in range(4)]:
                    np.testing.assert_allclose(job.result(120), expected, atol=CLOSE)
                return any("runs no weights" in (worker.note or "") for worker in client.fleet().workers)

            eventually(has_stood_down, "the second worker to find the name taken")
            first.process.terminate()
            first.process.wait()
            np.testing.assert_allclose(client.score(TEXTS, model="m").result(120), losses_of(tuned, TEXTS), atol=CLOSE)


def test_a_worker_follows_its_file(models, redis_server, tmp_path):
    path = tiny.decoder(tmp_path / "m.gguf")
    with Daemon(redis_server.url, {"m": path}, root=tmp_path), Client(redis_server.url) as client:
        expected, data = client.score(TEXTS, model="m").result(120), path.read_bytes()
        os.truncate(path, len(data) // 2)
        with pytest.raises(ModelError, match="is cut short"):
            client.score(TEXTS, model="m").result(120)
        path.write_bytes(models["encoder"].read_bytes())
        with pytest.raises(ModelError, match="another vocabulary"):
            client.score(TEXTS, model="m").result(120)
        path.write_bytes(data)
        assert client.score(TEXTS, model="m").result(120).tolist() == expected.tolist()


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_two_workers_share_one_copy_and_a_killed_one_loses_nothing(redis_server, tmp_path):
    path, texts = tiny.decoder(tmp_path / "m.gguf", width=256), tiny.sentences(3000)
    with Daemon(redis_server.url, {"m": path}, root=tmp_path, workers=2), Client(redis_server.url) as client:
        workers = [psutil.Process(worker.pid) for worker in client.fleet().workers if worker.model]

        def shares() -> list[int]:
            return [sum(area.pss for area in each.memory_maps() if area.path == str(path)) for each in workers]

        assert shares() == [0, 0]
        for other in workers:
            other.suspend()
            client.score(TEXTS, model="m").result(120)
            other.resume()
        assert shares() == pytest.approx([path.stat().st_size / 2] * 2, rel=0.1)
        job = client.score_dataset(saved(tmp_path / "in.jsonl", jsonl(texts)), model="m", out=tmp_path / "out")
        eventually(lambda: job.status().phase == "score" and job.status().shards_done, "a task to be done")
        workers[0].kill()
        assert job.status().phase == "score"
        job.result(120)
    dataset = open_dataset(tmp_path / "out")
    assert dataset.column("scored").tolist() == (dataset.column("length") - 1).tolist() and len(dataset) == 3000
    np.testing.assert_allclose(dataset.column("loss")[::300], losses_of(path, texts[::300]), atol=CLOSE)
    assert not list(find_faults(dataset))
