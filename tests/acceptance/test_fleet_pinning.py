"""Pinning, through nvidia-ml-py and a stand-in for NVIDIA's library. No real GPU takes part."""

import json
import os
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from tests.support.fleet import Daemon
from tests.support.models import smollm2
from tests.support.redis import RedisServer
from tokenmill import Client
from tokenmill_worker.llama import can_offload
from tokenmill_worker.run.fleet.settings import Placement, assign_roles
from tools.llama_source import vocabulary

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="NVML and CPU affinity exist only on Linux")

MODELS = {"m": vocabulary("llama-spm")}


@pytest.fixture(scope="module")
def library(tmp_path_factory: pytest.TempPathFactory) -> Path:
    folder, source = tmp_path_factory.mktemp("nvml"), Path(__file__).parents[1] / "support/nvml.c"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", folder / "libnvidia-ml.so.1", source], check=True)
    return folder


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


def test_layers_on_a_gpu_need_a_cuda_build(redis_server: RedisServer, cores: tuple[int, int], tmp_path: Path) -> None:
    if can_offload():
        pytest.skip("this llama.cpp has a GPU")
    daemon = Daemon(redis_server.url, MODELS, "--gpus=0", "--gpu-layers=1", root=tmp_path)
    assert daemon.process.wait(120) == 1
    assert "built without CUDA" in daemon.entries()[-1]["message"]


@pytest.mark.extended
def test_gpu_layers_map_a_real_models_weights(redis_server: RedisServer, tmp_path: Path) -> None:
    model, ids = smollm2(), []
    for flags, maps_weights in [((), False), (("--gpu-layers=4",), True)]:
        with (
            Daemon(redis_server.url, {"m": model}, *flags, root=tmp_path) as daemon,
            Client(redis_server.url) as client,
        ):
            ids.append(client.tokenize(["Hello, world"], model="m", engine="llama.cpp").result(120)[0].tolist())
            mapped = sum(
                area.size for child in daemon.children() for area in child.memory_maps() if area.path == str(model)
            )
            assert (mapped > 0.9 * model.stat().st_size) == maps_weights
    assert ids[0] == ids[1]


@pytest.mark.parametrize(
    ("models", "gpus", "layers", "cores", "each"), [(1, 0, 0, 8, 8), (3, 0, 0, 2, 1), (2, 2, 0, 8, 4), (1, 2, 9, 8, 2)]
)
def test_the_default_number_of_workers(models: int, gpus: int, layers: int, cores: int, each: int) -> None:
    served = {f"m{number}": "/model.gguf" for number in range(models)}
    placements = [Placement(str(number)) for number in range(gpus)]
    roles = assign_roles(served, placements, workers=None, gpu_layers=layers, cores=cores)
    assert [role.model for role in roles] == [*(name for name in served for _ in range(each)), "_files"]
