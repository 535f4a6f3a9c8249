"""Pinning, through nvidia-ml-py and a stand-in for NVIDIA's library. No real GPU takes part."""

import json
import os
import re
import subprocess
import sys
from itertools import product
from pathlib import Path

import httpx
import psutil
import pytest

from tests.support import tiny_models as tiny
from tests.support.cli import tokenmill
from tests.support.datasets import jsonl, saved
from tests.support.fleet import Daemon, site_environment
from tests.support.gpu import build_nvml
from tests.support.redis import RedisServer, eventually
from tokenmill import Client
from tokenmill_worker.llama import can_offload
from tokenmill_worker.run.fleet.roles import assign_roles, find_weights
from tokenmill_worker.run.placement import Placement
from tools.llama_source import vocabulary

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="NVML and CPU affinity exist only on Linux")

MODELS = {"m": vocabulary("llama-spm")}


@pytest.fixture(scope="module")
def library(tmp_path_factory: pytest.TempPathFactory) -> Path:
    return build_nvml(tmp_path_factory.mktemp("nvml"))


@pytest.fixture
def cores(library: Path, monkeypatch: pytest.MonkeyPatch) -> tuple[int, int]:
    """The cores nearest GPUs 0 and 1. GPU 2 lies near a core that this process may not use."""
    first, last = min(os.sched_getaffinity(0)), max(os.sched_getaffinity(0))
    monkeypatch.setenv("LD_LIBRARY_PATH", str(library), prepend=os.pathsep)
    monkeypatch.setenv("NVML_CORES", f"{first} {last} {last + 1}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    return first, last


def place(gpus: str, **env: str) -> object:
    """In a process of its own, since the loader reads LD_LIBRARY_PATH only at the start."""
    code = (
        "import json, sys; from tokenmill_worker.run.placement import place\n"
        "try: print(json.dumps([[one.gpu, one.cores] for one in place(sys.argv[1])]))\n"
        "except ValueError as error: print(json.dumps(str(error)))"
    )
    return json.loads(subprocess.check_output([sys.executable, "-c", code, gpus], env=os.environ | env))


def test_workers_are_spread_within_the_daemons_gpus_and_bound_to_their_cores(
    redis_server: RedisServer, cores: tuple[int, int], tmp_path: Path
) -> None:
    daemon = Daemon(
        redis_server.url, MODELS, "--gpus=0,1", root=tmp_path, workers=3, env={"CUDA_VISIBLE_DEVICES": "1,0"}
    )
    with daemon, Client(redis_server.url) as client:
        workers = [worker for worker in client.fleet().workers if worker.model]
        assert sorted((worker.gpu, worker.cores) for worker in workers) == [("0", cores[:1]), *[("1", cores[1:])] * 2]
        for worker in workers:
            process = psutil.Process(worker.pid)
            assert process.environ()["CUDA_VISIBLE_DEVICES"] == worker.gpu
            assert {tuple(os.sched_getaffinity(thread.id)) for thread in process.threads()} == {worker.cores}


def test_gpus_are_named_so_that_cuda_means_the_same_ones(cores: tuple[int, int]) -> None:
    first, last = cores
    assert place("all") == [["GPU-00-stand-in", [first]], ["GPU-11-stand-in", [last]], ["GPU-22-stand-in", []]]
    assert place("1", CUDA_VISIBLE_DEVICES="2,GPU-11") == [["GPU-11", [last]]]
    assert place("0", NVML_CORES="-1 -1 -1") == [["GPU-00-stand-in", []]]


def test_numbers_of_mixed_gpus_count_only_in_the_order_of_the_bus(cores: tuple[int, int]) -> None:
    mixed = {"NVML_MIXED": "1", "CUDA_VISIBLE_DEVICES": "1"}
    assert "Set CUDA_DEVICE_ORDER" in str(place("0", **mixed, CUDA_DEVICE_ORDER="FASTEST_FIRST"))
    assert place("0", **mixed, CUDA_DEVICE_ORDER="PCI_BUS_ID") == [["1", [cores[1]]]]
    assert place("0", **mixed | {"CUDA_VISIBLE_DEVICES": "GPU-11"}) == [["GPU-11", [cores[1]]]]


@pytest.mark.parametrize(
    ("gpus", "env", "message"),
    [
        ("3", {}, "there is no GPU 3. This process sees 3"),
        ("1", {"CUDA_VISIBLE_DEVICES": "2,7,0"}, "there is no GPU 1. This process sees 1"),
        ("all", {"CUDA_VISIBLE_DEVICES": ""}, "This process sees 0"),
        ("first", {}, "not a list of numbers"),
        ("0", {"NVML_CORES": ""}, "needs NVIDIA's driver, and NVML says: Driver Not Loaded"),
    ],
)
def test_an_absent_gpu_is_a_clear_error(cores: tuple[int, int], gpus: str, env: dict[str, str], message: str) -> None:
    assert message in str(place(gpus, **env))


def test_layers_on_a_gpu_need_weights_and_a_cuda_build(redis_server: RedisServer, cores, tmp_path: Path) -> None:
    if can_offload():
        pytest.skip("this llama.cpp has a GPU")
    for models, message in [(MODELS, "no weights"), ({"m": tiny.decoder(tmp_path / "m.gguf")}, "built without CUDA")]:
        daemon = Daemon(redis_server.url, models, "--gpus=0", "--gpu-layers=1", root=tmp_path)
        assert daemon.process.wait(120) == 1
        assert message in daemon.entries()[-1]["message"]


def test_each_gpu_gets_one_worker_that_takes_only_work_for_weights(redis_server: RedisServer, cores, tmp_path) -> None:
    model, file = tiny.encoder(tmp_path / "m.gguf"), saved(tmp_path / "in.jsonl", jsonl(tiny.sentences(9)))
    flags, env = ["--gpus=0,1", "--gpu-layers=all", "--metrics-port=0"], site_environment(tmp_path, "tests.support.gpu")
    with (
        Daemon(redis_server.url, {"m": model}, *flags, root=tmp_path, env=env) as daemon,
        Client(redis_server.url) as client,
    ):
        eventually(lambda: len(client.fleet().workers) == 4, "the GPUs' workers")
        on_gpus = sorted((one for one in client.fleet().workers if one.runs_weights), key=lambda one: one.gpu)
        assert [(one.gpu_layers, one.gpu_memory) for one in on_gpus] == [(-1, (n * 10**9, 80 * 10**9)) for n in (1, 2)]
        for worker in on_gpus:
            queues = redis_server.client().hget(f"rq:worker:{worker.id}", "queues")
            assert queues == b"tokenmill.m+weights.small,tokenmill.m+weights.steps"
        assert client.embed_dataset(file, model="m", out=tmp_path / "out").result(120)["documents"] == 9
        eventually(lambda: any(one.tokens_per_second for one in client.fleet().workers), "a speed")
        assert {one.pid for one in client.fleet().workers if one.weights} == {one.pid for one in on_gpus}
        assert re.search(r"all +2.0 GB of 80.0 GB", tokenmill("status", "--redis", redis_server.url).stdout)
        port = re.search(r"port (\d+)", daemon.log())[1]
        metrics = httpx.get(f"http://127.0.0.1:{port}/metrics", trust_env=False).text
        assert 'tokenmill_gpu_memory_used_bytes{gpu="GPU-11-stand-in"} 2e+09' in metrics
        for name in ("tokens_total", "tokens_per_second"):
            assert re.search(rf'tokenmill_weights_{name}{{model="m"}} [1-9]', metrics)


def test_local_weights_run_on_one_worker_for_each_gpu(cores: tuple[int, int], tmp_path: Path) -> None:
    model, file = tiny.encoder(tmp_path / "m.gguf"), saved(tmp_path / "in.jsonl", jsonl(tiny.sentences(6000)))
    log = tmp_path / "loads"
    env = site_environment(tmp_path, "tests.support.gpu") | {"GPU_LOG": str(log)}
    tokenmill("embed", file, "--model", model, "--gpus", "1,0", "--out", tmp_path / "out", env=env)
    assert sorted(log.read_text().splitlines()) == [f"GPU-{n}{n}-stand-in [{cores[n]}] -1" for n in (0, 1)]


@pytest.mark.parametrize(
    ("models", "gpus", "layers", "cores", "workers", "memory", "threads"),
    [
        (1, 0, 0, 4, None, 9, [1, 1, 1, 1]),
        (1, 0, 0, 8, 2, 9, [4, 4]),
        (1, 0, 0, 4, None, 1.3, [2, 2, 0, 0]),
        (1, 0, 0, 2, None, 0.1, [0, 0]),
        (3, 0, 0, 2, None, 9, [1]),
        (2, 2, 0, 8, None, 9, [1, 1, 1, 1]),
        (1, 2, 9, 6, None, 0.1, [0, 0, 0, 0, 3, 3]),
    ],
)
def test_workers_and_threads_fit_the_cores_and_memory(tmp_path, models, gpus, layers, cores, workers, memory, threads):
    served = dict.fromkeys((f"m{number}" for number in range(models)), str(tiny.decoder(tmp_path / "m.gguf")))
    placements = [Placement(str(number), gpu_layers=layers) for number in range(gpus)]
    weights = find_weights(served, required=True)
    roles = list(assign_roles(served, weights, placements, workers=workers, cores=cores, memory=int(memory * 1e9)))
    assert [(role.model, role.threads) for role in roles] == [*product(served, threads), ("_files", 0)]
    assert [role.placement.gpu for role in roles if role.placement.gpu_layers] == (["0", "1"] if layers else [])
