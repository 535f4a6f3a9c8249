"""Each manifest's own commands and environment run a job. Only paths and endpoints are changed."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import psutil
import pytest
from redis import AuthenticationError, Redis, RedisError

from tests.support import huggingface, manifests
from tests.support import tiny_models as tiny
from tests.support.fleet import site_environment
from tests.support.gpu import build_nvml
from tests.support.http import Hub, WebServer
from tests.support.manifests import SECRETS, Process
from tests.support.programs import free_port
from tests.support.redis import RedisServer, eventually
from tests.support.s3 import S3Server
from tokenmill import Client, TokenmillError, open_dataset, storage
from tokenmill_worker.llama import can_offload
from tools.llama_source import vocabulary

PASSWORD = SECRETS["TOKENMILL_REDIS_PASSWORD"]
HELLO = [128000, 9906, 1917]


class Site:
    """Where a deployment's folders and ports lie in a test."""

    def __init__(self, folder: Path) -> None:
        self.deploy = manifests.copy_deploy(folder)
        self.data = folder / "data"
        self.data.mkdir()
        (self.data / "model.gguf").symlink_to(vocabulary("llama-bpe"))
        self.redis_port, self.metrics_port, self.serve_port = free_port(), free_port(), free_port()
        self.places: dict[str, object] = {
            **dict.fromkeys(["/data", "/srv/tokenmill"], self.data),
            **dict.fromkeys(["/tmp/tokenmill", "/var/cache/tokenmill"], folder / "cache"),
            "/tmp/huggingface": folder / "huggingface",
            **dict.fromkeys(["//redis", "//tokenmill-redis", "//localhost"], "//127.0.0.1"),
            "/var/tmp": folder,
            "/opt/tokenmill/bin/": "",
            "0.0.0.0": "127.0.0.1",
            "6379": self.redis_port,
            "9090": self.metrics_port,
            "8080": self.serve_port,
        }
        # What a cloud or a driver would provide.
        self.env: dict[str, str] = {}

    def here(self, process: Process) -> Process:
        moved = process.moved(self.places)
        return Process(moved.command, moved.env | self.env)

    def redis_here(self, redis: Process) -> Process:
        return self.here(redis).with_flags("--bind", "127.0.0.1", "--port", self.redis_port, "--dir", self.data)

    @contextmanager
    def fleet(self, processes: dict[str, Process]) -> Iterator[Client]:
        """All but the workers."""
        with self.redis_here(processes["redis"]).running(), self.redis() as redis:
            eventually(lambda: _pings(redis), "Redis")
            assert redis.config_get("appendonly", "maxmemory-policy") == {
                "appendonly": "yes",
                "maxmemory-policy": "noeviction",
            }
            with pytest.raises(AuthenticationError):
                Redis("127.0.0.1", self.redis_port, protocol=2).ping()
            declared = self.here(processes["declare"]).run()
            assert declared.returncode == 0, declared.stderr
            with self.serving(processes["serve"], self.serve_port), self.client() as client:
                yield client

    @contextmanager
    def serving(self, process: Process, port: int) -> Iterator[None]:
        def ready() -> bool:
            assert started.poll() is None
            with suppress(httpx.TransportError):
                return httpx.get(f"http://127.0.0.1:{port}/readyz", trust_env=False).is_success
            return False

        with self.here(process).running() as started:
            eventually(ready, " ".join(process.command))
            yield

    def redis(self) -> Redis:
        return Redis("127.0.0.1", self.redis_port, password=PASSWORD, protocol=2, decode_responses=True)

    def client(self) -> Client:
        return Client(f"redis://127.0.0.1:{self.redis_port}")

    def tokenize_over_http(self, token: str) -> httpx.Response:
        url, body = f"http://127.0.0.1:{self.serve_port}/tokenize", {"content": "Hello world", "add_special": True}
        return httpx.post(url, json=body, headers={"Authorization": f"Bearer {token}"}, trust_env=False, timeout=120)


def _pings(redis: Redis) -> bool:
    with suppress(RedisError):
        return bool(redis.ping())
    return False


@pytest.fixture
def site(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Site:
    monkeypatch.setenv("TOKENMILL_REDIS_PASSWORD", PASSWORD)
    return Site(tmp_path)


def processes_of(site: Site, manifest: str) -> dict[str, Process]:
    if manifest == "compose":
        return manifests.compose_processes(site.deploy)
    return manifests.kubernetes_processes(manifests.kubernetes_objects(site.deploy, manifest))


def run_a_dataset(site: Site, client: Client, worker: Process, root: object) -> None:
    storage.write(f"{root}/corpus.jsonl", b'{"text": "Hello world"}\n')
    with site.serving(worker, site.metrics_port):
        client.tokenize_dataset([f"{root}/corpus.jsonl"], model="llama3", out=f"{root}/out").result(120)
    assert open_dataset(f"{root}/out")[0].tolist() == HELLO


@pytest.mark.parametrize("manifest", ["compose", "cpu"])
def test_a_fleet_with_a_shared_folder(site: Site, manifest: str) -> None:
    processes = processes_of(site, manifest)
    with site.fleet(processes) as client:
        run_a_dataset(site, client, processes["worker"], site.data)
        assert site.tokenize_over_http("wrong").status_code == 401
        with site.serving(processes["worker"], site.metrics_port):
            assert site.tokenize_over_http(SECRETS["TOKENMILL_SERVE_TOKEN"]).json() == {"tokens": HELLO}


@pytest.mark.parametrize("manifest", ["compose", "cpu"])
def test_redis_takes_any_password_and_has_none_among_its_arguments(site: Site, manifest: str) -> None:
    redis, password = processes_of(site, manifest)["redis"], "a \"b\" \\n $HOME 'c'\\"
    redis = site.redis_here(Process(redis.command, redis.env | {"REDISCLI_AUTH": password}))
    # Otherwise Redis writes over its arguments soon after it has started.
    with redis.with_flags("--set-proc-title", "no").running() as started:
        eventually(lambda: _pings(Redis("127.0.0.1", site.redis_port, password=password, protocol=2)), "Redis")
        assert not any(secret in word for word in psutil.Process(started.pid).cmdline() for secret in (PASSWORD, "'c'"))


def test_the_spot_recipe_from_zero(site: Site, s3_server: S3Server, bucket: str, web: WebServer) -> None:
    objects = manifests.kubernetes_objects(site.deploy, "spot-s3", SECRETS | s3_server.environment)
    (web.folder / "model.gguf").symlink_to(vocabulary("llama-bpe"))
    site.places |= {"https://models.example.com": web.url, "s3://YOUR_BUCKET": bucket}
    site.env = {"AWS_ENDPOINT_URL": s3_server.environment["AWS_ENDPOINT_URL"]}
    processes = manifests.kubernetes_processes(objects)
    (triggers,) = (one["spec"]["triggers"] for one in objects if one["kind"] == "ScaledObject")
    corpus, out = f"{bucket}/tokenmill/corpus.jsonl", f"{bucket}/tokenmill/out"
    storage.write(corpus, b'{"text": "Hello world"}\n')

    with site.fleet(processes) as client, site.redis() as redis:

        def active() -> list[bool]:
            return [redis.llen(trigger["metadata"]["listName"]) > 0 for trigger in triggers]

        assert active() == [False, False]
        job = client.tokenize_dataset([corpus], model="llama3", out=out)
        assert active() == [True, False]
        with site.serving(processes["worker"], site.metrics_port):
            job.result(120)
            with pytest.raises(TokenmillError, match="outside"):
                client.tokenize_dataset([corpus], model="llama3", out=site.data / "out").result(120)
            assert active() == [False, False]
        client.export(out, out=f"{out}-raw", format="raw")
        assert active() == [False, True]
    assert open_dataset(out)[0].tolist() == HELLO
    assert not (site.data / "out").exists()


@pytest.mark.skipif(sys.platform != "linux", reason="pinning needs Linux")
def test_the_gpu_overlay_with_a_stand_in_for_the_driver(site: Site, tmp_path: Path) -> None:
    if can_offload():
        pytest.skip("this llama.cpp has a GPU")
    site.env = {"LD_LIBRARY_PATH": str(build_nvml(tmp_path)), "NVML_CORES": "0 0 0", "CUDA_VISIBLE_DEVICES": "0"}
    objects = manifests.kubernetes_objects(site.deploy, "gpu")
    processes = manifests.kubernetes_processes(objects)
    ((trigger,),) = (one["spec"]["triggers"] for one in objects if one["kind"] == "ScaledObject")
    (site.data / "model.gguf").unlink()
    tiny.decoder(site.data / "model.gguf")
    (corpus := site.data / "corpus.jsonl").write_text('{"text": "Hello world"}\n')

    with site.fleet(processes) as client, site.redis() as redis:
        refused = site.here(processes["gpu-worker"]).run()
        assert refused.returncode == 1
        assert "built without CUDA" in refused.stderr
        with site.serving(processes["worker"], site.metrics_port):
            job = client.score_dataset(corpus, model="llama3", out=site.data / "scored")
            client.tokenize_dataset([corpus], model="llama3", out=site.data / "out").result(120)
            assert job.status().state == "queued"
        assert redis.llen(trigger["metadata"]["listName"]) > 0
        site.env |= site_environment(tmp_path / "site", "tests.support.gpu")
        with site.serving(processes["gpu-worker"], site.metrics_port):
            assert job.result(120)["kept"] == ["loss", "scored"]
        assert redis.llen(trigger["metadata"]["listName"]) == 0


def test_the_systemd_unit(site: Site, tmp_path: Path) -> None:
    processes = manifests.systemd_processes(site.deploy)
    assert processes["check"].run().returncode == 0
    with RedisServer(tmp_path / "redis", config=f'requirepass "{PASSWORD}"') as redis:
        site.places["6379"] = redis.port
        with Client(redis.url) as client:
            run_a_dataset(site, client, processes["worker"], site.data)


def test_the_systemd_unit_has_a_cache_for_a_hub_tokenizer(site: Site, hub: Hub, tmp_path: Path) -> None:
    """The service has no home folder, where the Hub's library would keep it."""
    folder = huggingface.build("llama3", tmp_path / "tokenizer")
    hub.commit("tests/model", {path.name: path.read_bytes() for path in folder.iterdir()})
    site.places["/srv/tokenmill/model.gguf"], site.env = "hf://tests/model", {"HF_ENDPOINT": hub.url}
    worker = manifests.systemd_processes(site.deploy)["worker"]
    with RedisServer(tmp_path / "redis", config=f'requirepass "{PASSWORD}"') as redis:
        site.places["6379"] = redis.port
        with Client(redis.url) as client, site.serving(worker, site.metrics_port):
            assert client.models() == ["llama3"]
    assert list(tmp_path.glob("cache/huggingface/**/tokenizer.json"))


def test_an_empty_secret_stops_the_process_that_needs_it(site: Site) -> None:
    pods = manifests.kubernetes_processes(manifests.kubernetes_objects(site.deploy, "cpu", {}))
    for process, message in [
        (site.redis_here(pods["redis"]), "set TOKENMILL_REDIS_PASSWORD in secrets.env"),
        (site.here(pods["serve"]), "The token in TOKENMILL_SERVE_TOKEN must be"),
        (manifests.systemd_processes(site.deploy, {})["check"], "set it in /etc/tokenmill/worker.env"),
    ]:
        done = process.run()
        assert done.returncode != 0
        assert message in done.stderr
