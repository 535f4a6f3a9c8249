"""Each container of each overlay, in the image."""

import subprocess
from collections.abc import Mapping
from pathlib import Path

import httpx
import pytest

from tests.deploy.containers.engine import HOST, Engine, succeeded
from tests.deploy.containers.pods import Pods
from tests.deploy.containers.site import HUB_MODEL, HUB_TOKEN, TOKENIZER, hashes, write_corpus
from tests.support import manifests
from tests.support import tiny_models as tiny
from tests.support.cli import tokenmill
from tests.support.datasets import jsonl
from tests.support.gpu import build_nvml
from tests.support.http import Hub
from tests.support.manifests import SECRETS
from tests.support.pages import ENGLISH
from tests.support.real_tokenizers import real_tokenizer
from tests.support.s3 import running_s3
from tokenmill import Tokenizer, open_dataset, storage


def start_all_but_workers(engine: Engine, deploy: Path, overlay: str, settings: Mapping[str, str] = {}) -> Pods:
    """Each of `settings` goes into secrets.env if that has a line for it, and else among the overlay's literals."""
    objects = manifests.kubernetes_objects(deploy, overlay, SECRETS | dict(settings))
    config, secret = (next(one["data"] for one in objects if one["kind"] == kind) for kind in ("ConfigMap", "Secret"))
    config |= {name: value for name, value in settings.items() if name not in secret}
    pods = Pods(engine, objects, deploy.parent / "volumes")
    pods.start("redis")
    pods.start("serve")
    return pods


def hub_settings(hub: Hub) -> dict[str, str]:
    return {"MODEL": HUB_MODEL, "HF_ENDPOINT": hub.url, "HF_TOKEN": HUB_TOKEN}


def submit(engine: Engine, command: str) -> subprocess.CompletedProcess[str]:
    """As `kubectl exec` does in the manual."""
    return engine.try_docker("exec", "serve", "tokenmill", *command.split())


def stop_cleanly(engine: Engine, *containers: str) -> None:
    for name in containers:
        engine.docker("stop", "--time=30", name)
        assert engine.inspect(name)["State"]["ExitCode"] == 0
        assert "Traceback" not in engine.log(name)


def test_every_step_in_the_cpu_overlay(engine: Engine, deploy: Path, hub: Hub, tmp_path: Path) -> None:
    commands = [
        "tokenize corpus.jsonl english.jsonl --model {model} --out pages",
        "dedup pages --out unique",
        "strip unique --model {model} --out bodies",
        "filter bodies --where _words>5 --language en --out english",
        "decontaminate bodies --against english --out clean",
        "mix clean english --out mixed",
        "export mixed --format megatron --shuffle 1 --out rows",
    ]
    pods = start_all_but_workers(engine, deploy, "cpu", hub_settings(hub))
    pods.start("worker")
    data, calm = pods.claim("tokenmill-data"), tmp_path / "calm"
    calm.mkdir()
    for folder in (data, calm):
        write_corpus(folder / "corpus.jsonl", 200)
        (folder / "english.jsonl").write_bytes(jsonl([ENGLISH]))

    for command in commands:
        succeeded(submit(engine, command.format(model="llama3")))
        tokenmill(*command.format(model=real_tokenizer(TOKENIZER)).split(), cwd=calm)
        out = command.split()[-1]
        assert hashes(data / out) == hashes(calm / out), command
    query = ["query", "english", "--sql", "SELECT sum(length) AS tokens FROM documents", "--json"]
    assert engine.docker("exec", "serve", "tokenmill", *query) == tokenmill(*query, cwd=calm).stdout.strip()

    url, token = f"http://{pods.address('serve')}:8080/tokenize", SECRETS["TOKENMILL_SERVE_TOKEN"]
    reply = httpx.post(url, json={"content": "Hi"}, headers={"Authorization": f"Bearer {token}"}, timeout=120)
    assert reply.json() == {"tokens": list(Tokenizer(real_tokenizer(TOKENIZER)).encode("Hi", add_special=False))}
    stop_cleanly(engine, "worker", "serve", "redis")


def test_the_spot_recipe_from_zero(
    engine: Engine, deploy: Path, hub: Hub, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    corpus = write_corpus(tmp_path / "corpus.jsonl", 200)
    tokenmill("tokenize", corpus, "--model", real_tokenizer(TOKENIZER), "--out", tmp_path / "calm")
    with running_s3(tmp_path / "s3", HOST) as s3:
        root = f"{s3.new_bucket()}/tokenmill"
        for name, value in s3.environment.items():
            monkeypatch.setenv(name, value)
        storage.write(f"{root}/corpus.jsonl", corpus.read_bytes())
        pods = start_all_but_workers(engine, deploy, "spot-s3", hub_settings(hub) | s3.environment | {"ROOT": root})

        job = succeeded(submit(engine, f"tokenize {root}/corpus.jsonl --model llama3 --out {root}/out --detach"))
        pods.start("worker")
        succeeded(submit(engine, f"status {job} --wait"))
        assert hashes(f"{root}/out") == hashes(tmp_path / "calm")
        stop_cleanly(engine, "worker", "serve", "redis")


def test_the_images_llama_cpp_runs_weights(engine: Engine, deploy: Path) -> None:
    pods = start_all_but_workers(engine, deploy, "cpu")
    data = pods.claim("tokenmill-data")
    model = tiny.decoder(data / "model.gguf")
    (data / "corpus.jsonl").write_bytes(jsonl(tiny.sentences(5)))
    pods.start("worker")
    succeeded(submit(engine, "score corpus.jsonl --model llama3 --out scored"))
    scored = open_dataset(data / "scored")
    expected = [tiny.loss(model, scored[number].tolist()) for number in range(5)]
    assert list(scored.column("loss")) == pytest.approx(expected, rel=1e-2)


def test_a_gpu_pod_finds_the_driver_where_gke_mounts_it(engine: Engine, deploy: Path, tmp_path: Path) -> None:
    """The image is the one without CUDA, so the pod gets as far as finding that out."""
    pods = start_all_but_workers(engine, deploy, "gpu")
    tiny.decoder(pods.claim("tokenmill-data") / "model.gguf")
    pods.start("worker")
    (tmp_path / "nvidia/lib64").mkdir(parents=True)
    build_nvml(tmp_path / "nvidia/lib64")

    def last_words(*flags: str) -> str:
        arguments = pods.arguments("gpu-worker", pods.specs["gpu-worker"]["containers"][0])
        done = engine.try_docker("run", "--rm", "--env=NVML_CORES=0 0 0", *flags, *arguments)
        assert done.returncode != 0
        return done.stderr

    assert "driver" in last_words()
    assert "built without CUDA" in last_words(f"--volume={tmp_path}/nvidia:/usr/local/nvidia:ro")


def test_a_worker_that_meets_its_memory_limit_says_so(engine: Engine, deploy: Path, hub: Hub) -> None:
    pods = start_all_but_workers(engine, deploy, "cpu", hub_settings(hub))
    (worker,) = pods.specs["worker"]["containers"]
    worker["resources"]["limits"] = {"cpu": "1", "memory": "512Mi"}
    worker["args"].append("--attempts=2")
    pods.start("worker")
    data = pods.claim("tokenmill-data")
    # Each of its 200 million characters is a token, whose id takes four bytes.
    (data / "large.jsonl").write_text(f'{{"text": "{"a1" * 100_000_000}"}}\n')

    failed = submit(engine, "tokenize large.jsonl --model llama3 --out large")
    assert failed.returncode == 1
    assert "ran out of memory, under a limit of 0.5 GB" in failed.stderr
    write_corpus(data / "corpus.jsonl", 10)
    succeeded(submit(engine, "tokenize corpus.jsonl --model llama3 --out small"))
