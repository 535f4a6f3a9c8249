"""The HTTP API in front of a fleet."""

import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.support.cli import tokenmill
from tests.support.fleet import Daemon, Fleet
from tests.support.redis import RedisServer, eventually
from tests.support.serve import Server, refusal, write_lines
from tokenmill import Client
from tools.llama_source import vocabulary


def test_requests_choose_among_served_models_and_leave_nothing(redis_server: RedisServer, tmp_path: Path) -> None:
    models = {"llama2": vocabulary("llama-spm"), "bert": vocabulary("bert-bge")}
    with Daemon(redis_server.url, models, root=tmp_path), Server("--redis", redis_server.url, cwd=tmp_path) as server:
        assert "bert, llama2" in refusal(server.http.post("/tokenize", json={"content": "a"}), 400)
        assert "bert, llama2" in refusal(server.http.post("/tokenize", json={"content": "a", "model": "x"}), 404)
        # As in llama-server: each text gets SPM's space, which stays, and SEP follows the first text.
        ids = server.post("/tokenize", content=["Hello", "world"], add_special=True, model="llama2")["tokens"]
        assert ids == [1, 15043, 3186]
        assert server.post("/detokenize", tokens=ids, model="llama2") == {"content": "<s> Hello world"}
        assert server.post("/api/decode", documents=[ids], model="llama2") == {"texts": ["<s>Hello world"]}
        assert server.post("/tokenize", content=["a", "b"], add_special=True, model="bert")["tokens"] == [
            101,
            1037,
            102,
            1038,
        ]
        assert len(server.get("/api/metadata", model="llama2")["metadata"]["tokenizer.ggml.tokens"]) == 32000
        assert not redis_server.client().keys("rq:job:*")


def test_it_shows_the_long_jobs_of_other_clients_and_not_their_small_ones(fleet: Fleet, tmp_path: Path) -> None:
    write_lines(tmp_path / "in.jsonl", good=4, bad=2)
    (tmp_path / "narrow").mkdir()
    with Client(fleet.url) as client, Server("--redis", fleet.url, "--model", "llama3", cwd=tmp_path) as server:
        job = client.tokenize_dataset([tmp_path / "in.jsonl"], model="llama3", out=tmp_path / "out", max_rejects=2)
        assert job.result(120)["documents"] == server.get(f"/api/jobs/{job.id}/result")["documents"] == 4
        assert [record["line"] for record in server.get(f"/api/jobs/{job.id}/rejected")["records"]] == [1, 2]
        small = client.tokenize(["private"], model="llama3")
        refusal(server.http.get(f"/api/jobs/{small.id}/result"), 404)
        small.forget()
        with Server("--redis", fleet.url, cwd=tmp_path / "narrow") as narrow:
            for path in ("rejected", "dataset", "documents/0", "removed"):
                assert "--root" in refusal(narrow.http.get(f"/api/jobs/{job.id}/{path}"), 403)


def test_a_fleet_without_weights_says_so_and_a_failed_job_starts_anew(
    redis_server: RedisServer, tmp_path: Path
) -> None:
    write_lines(tmp_path / "in.jsonl", good=1)
    with (
        Daemon(redis_server.url, {"llama2": vocabulary("llama-spm")}, root=tmp_path),
        Server("--redis", redis_server.url, cwd=tmp_path) as server,
    ):
        for path, body in (("/api/score", {"documents": ["a"]}), ("/v1/embeddings", {"input": "a"})):
            assert 'workers of "llama2" run no weights' in refusal(server.http.post(path, json=body), 503)
        assert not any(queue["weights"] for queue in server.get("/api/status")["queues"])

        job = server.ended(server.post("/api/datasets", inputs=["in.jsonl"], out="out"))
        assert "is done" in refusal(server.http.post(f"/api/jobs/{job['id']}/restart"), 409)
        write_lines(tmp_path / "in.jsonl", good=2)
        assert server.ended(server.post("/api/datasets", inputs=["in.jsonl"], out="out"))["state"] == "failed"
        assert server.ended(server.post(f"/api/jobs/{job['id']}/restart"))["documents"] == 2


def test_with_no_worker_jobs_wait_and_requests_time_out(redis_server: RedisServer, tmp_path: Path) -> None:
    tokenmill("declare", "later", "--redis", redis_server.url)
    assert "known: later" in tokenmill("serve", "--redis", redis_server.url, "--model", "x", "--port", 0, code=1).stderr
    with Server("--redis", redis_server.url, "--timeout", 3, cwd=tmp_path) as server:
        assert server.get("/readyz") == {"status": "ok"}
        assert "no answer in 3 s" in refusal(server.http.post("/tokenize", json={"content": "a"}), 504)
        job = server.post("/api/datasets", inputs=["in.jsonl"], out="out")
        assert job["waiting"] == 'waiting for a worker that serves "later"'
        assert "is queued" in refusal(server.http.get(f"/api/jobs/{job['id']}/result"), 409)
        assert server.get("/api/status")["queues"][0] == {"model": "later", "small": 0, "tasks": 2, "weights": 0}
        assert server.post(f"/api/jobs/{job['id']}/cancel")["state"] == "cancelled"
        assert server.post(f"/api/jobs/{job['id']}/retry")["state"] == "queued"


@pytest.mark.parametrize("is_long", [False, True])
def test_a_request_that_times_out_while_it_submits_leaves_no_job(
    redis_server: RedisServer, tmp_path: Path, is_long: bool
) -> None:
    tokenmill("declare", "later", "--redis", redis_server.url)
    request = {"inputs": ["in.jsonl"], "out": "out"} if is_long else {"documents": ["a"]}
    with Server("--redis", redis_server.url, "--timeout", 3, cwd=tmp_path) as server:
        redis = redis_server.client()
        # Reads go on, so the request gets as far as its submit.
        redis.client_pause(60_000, all=False)
        refusal(server.http.post("/api/datasets" if is_long else "/api/count", json=request), 504)
        changes = redis.info()["rdb_changes_since_last_save"]
        redis.client_unpause()
        eventually(lambda: redis.info()["rdb_changes_since_last_save"] > changes, "the late submit")
        eventually(lambda: not any(one["small"] + one["tasks"] for one in server.get("/api/status")["queues"]))
        assert [job["state"] for job in server.get("/api/status")["jobs"]] == ["cancelled"] * is_long


def test_a_stop_answers_the_requests_that_wait_and_takes_their_jobs_back(
    redis_server: RedisServer, tmp_path: Path
) -> None:
    tokenmill("declare", "later", "--redis", redis_server.url)
    with Server("--redis", redis_server.url, cwd=tmp_path) as server, ThreadPoolExecutor() as threads:
        response = threads.submit(server.http.post, "/tokenize", json={"content": "a"})
        eventually(lambda: redis_server.client().keys("rq:job:*"), "the job")
        server.process.send_signal(signal.SIGINT)
        assert "stopping" in refusal(response.result(), 503)
        assert server.process.wait() == 0
    assert not redis_server.client().keys("rq:job:*")


def test_an_outage_of_redis_is_reported_without_its_password_and_passes(tmp_path: Path) -> None:
    with RedisServer(tmp_path / "redis", config="requirepass dummy-password") as redis:
        url = redis.url.replace("//", "//:dummy-password@")
        with Server(cwd=tmp_path, env={"TOKENMILL_REDIS_URL": url}) as server:
            redis.kill()
            responses = [server.http.get(path) for path in ("/readyz", "/health", "/api/status", "/api/jobs/1")]
            for response in (*responses, server.http.post("/tokenize", json={})):
                assert "cannot be reached" in refusal(response, 503)
                assert "dummy-password" not in response.text + server.log()
            assert server.get("/healthz") == {"status": "ok"}
            assert "tokenmill_fleet_up 0.0" in server.http.get("/metrics").text
            redis.start()
            assert server.get("/readyz") == {"status": "ok"}
