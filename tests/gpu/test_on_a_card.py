"""Pinning, and real models' losses and embeddings on a GPU against the processor's.

The CPU twin takes the same paths through tokenmill: stand-ins answer for NVIDIA's driver, and the layers stay on the
processor. So it shows nothing about CUDA.
"""

import os
import subprocess
import sys
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest

from tests import ROOT
from tests.support import models
from tests.support.cards import Meter, card_names
from tests.support.cli import tokenmill
from tests.support.datasets import jsonl, saved
from tests.support.fleet import site_environment
from tests.support.gpu import build_nvml
from tokenmill import open_dataset

pytestmark = [pytest.mark.extended, pytest.mark.skipif(sys.platform != "linux", reason="NVML exists only on Linux")]

CARDS = len(card_names())
# More than one call's worth, so that two contexts take turns. A card also gets documents longer than a call.
WORDS = 40_000 if CARDS else 1200


@pytest.fixture(scope="module")
def file(tmp_path_factory) -> str:
    """Prose from the manual, in documents of 4 words and then ever more."""
    words = " ".join(page.read_text() for page in sorted(ROOT.glob("docs/*.md"))).split()[:WORDS]
    edges = (np.geomspace(1, len(words) - 160, 40).astype(int) + np.arange(0, 160, 4)).tolist()
    texts = [" ".join(words[start:stop]) for start, stop in pairwise(edges)]
    return saved(tmp_path_factory.mktemp("texts") / "texts.jsonl", jsonl(texts))


@pytest.fixture(scope="module")
def environment(tmp_path_factory) -> dict[str, str]:
    """Under it, workers log each load of weights to `GPU_LOG`."""
    folder = tmp_path_factory.mktemp("site")
    settings = site_environment(folder, "tests.support.gpu")
    if not CARDS:
        build_nvml(folder)
        cores = f"{min(os.sched_getaffinity(0))} {max(os.sched_getaffinity(0))} -1"
        settings |= {"LD_LIBRARY_PATH": str(folder), "NVML_CORES": cores, "CUDA_VISIBLE_DEVICES": "0,1"}
    return settings


def run(kind: str, file: str, out: Path, *flags: object, env: dict[str, str] | None = None) -> np.ndarray:
    tokenmill(kind, file, "--model", models.converted(*models.FOR_STEPS[kind]), "--out", out, *flags, env=env or {})
    return open_dataset(out).column("loss" if kind == "score" else "embedding")


@pytest.mark.skipif(not CARDS, reason="the CPU twin has no card")
def test_llama_cpp_finds_the_card():
    code = "from tokenmill_worker.llama import calls; assert calls.can_offload(), calls.why_no_gpu() or 'no CUDA build'"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("number", range(CARDS or 2))
def test_a_worker_has_its_own_card_and_the_nearest_cores(number, environment, tmp_path):
    code = (
        "import os, sys; from tokenmill_worker.run.gpus import find_gpus\n"
        "(gpu, cores), = find_gpus(sys.argv[1]); print(gpu, sorted(cores or os.sched_getaffinity(0)), -1)"
    )
    expected = subprocess.check_output([sys.executable, "-c", code, str(number)], env=os.environ | environment)
    file, log = saved(tmp_path / "in.jsonl", jsonl(["The mill grinds slowly."] * 300)), tmp_path / "loads"
    with Meter() as meter:
        run("embed", file, tmp_path / "out", "--gpus", number, env=environment | {"GPU_LOG": str(log)})
    assert log.read_bytes() == expected
    # The driver's own word on where the worker ran. Other programs must leave the cards alone meanwhile.
    assert [card for card, size in enumerate(meter.memory_taken) if size > 100e6] == ([number] if CARDS else [])


@pytest.mark.timeout(3600)
def test_losses_are_the_processors(file, environment, tmp_path):
    expected = run("score", file, tmp_path / "cpu")
    # With half of the layers on the card, each call crosses between the two.
    for layers in ["all", 15] if CARDS else ["all"]:
        values = run("score", file, tmp_path / f"{layers}", "--gpus", 0, "--gpu-layers", layers, env=environment)
        assert np.median(abs(values - expected)) < 0.02 and abs(values - expected).max() < 0.2
    assert expected.std() > 0.4


def test_embeddings_are_the_processors(file, environment, tmp_path):
    expected = run("embed", file, tmp_path / "cpu")
    values = run("embed", file, tmp_path / "gpu", "--gpus", "all", env=environment)
    assert (values * expected).sum(axis=1).min() > 0.999
    assert (expected[1:] * expected[:-1]).sum(axis=1).mean() < 0.9
