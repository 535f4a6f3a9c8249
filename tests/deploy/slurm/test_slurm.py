"""deploy/slurm/tokenmill.sbatch, under a real Slurm."""

import json
from pathlib import Path

import psutil
import pytest

from tests import ROOT
from tests.deploy.slurm.cluster import running_cluster
from tests.support.cli import tokenmill
from tests.support.datasets import contents
from tests.support.fleet import write_corpus
from tests.support.redis import eventually
from tools.llama_source import vocabulary

pytestmark = pytest.mark.extended

SCRIPT = ROOT / "deploy/slurm/tokenmill.sbatch"
# The slow engine and the small shards give a test time to stop the job in the middle.
STEPS = [
    "tokenize corpus --model {model} --out {out}/data --shard-size 100kB --engine llama.cpp",
    "dedup {out}/data --out {out}/unique",
    "export {out}/unique --out {out}/megatron --format megatron --shuffle 1",
]


@pytest.fixture(scope="module")
def cluster():
    with running_cluster() as running:
        yield running


@pytest.fixture
def submit(cluster, tmp_path):
    def submit(lines, model=None):
        (tmp_path / "commands.sh").write_text("\n".join(lines))
        flags = ["--model", f"gpt2={model or vocabulary('gpt-2')}", "--workers", 1]
        job = ["--parsable", "--nodes=2", "--output=log", SCRIPT, "commands.sh", *flags]
        return cluster.run("sbatch", *job, cwd=tmp_path)

    return submit


def left_running(folder: Path) -> list[psutil.Process]:
    """The processes of any job that was submitted from this folder."""
    processes = psutil.process_iter(["environ"])
    return [each for each in processes if (each.info["environ"] or {}).get("SLURM_SUBMIT_DIR") == str(folder)]


def ids(folder: Path) -> dict[str, bytes]:
    return contents(folder, ".tokens.npy", ".offsets.npy", ".bin", ".idx")


def test_a_stopped_job_resumes_and_writes_what_a_local_run_does(cluster, submit, tmp_path):
    write_corpus(tmp_path / "corpus", files=6, documents=8000)
    lines = [f"tokenmill {step.format(model='gpt2', out='slurm')}" for step in STEPS]
    lines += ["tokenmill status --json > fleet.json", 'echo "$TOKENMILL_REDIS_PASSWORD" > password']

    job = submit(lines)
    eventually(lambda: len(list(tmp_path.glob("slurm/data/shards/*.json"))) > 3, "some parts", 120)
    # This is how Slurm ends a job at its time limit, and on preemption.
    cluster.run("scancel", job)
    assert cluster.ended(job) == "CANCELLED"
    assert not (tmp_path / "slurm/data/manifest.json").exists()
    done = {path: path.stat().st_mtime_ns for path in tmp_path.glob("slurm/data/shards/*.json")}

    assert cluster.ended(submit(lines)) == "COMPLETED", (tmp_path / "log").read_text()

    assert {path: path.stat().st_mtime_ns for path in done} == done
    for step in STEPS:
        tokenmill(*step.format(model=vocabulary("gpt-2"), out="local").split(), cwd=tmp_path)
    assert ids(tmp_path / "slurm") == ids(tmp_path / "local") != {}
    workers = json.loads((tmp_path / "fleet.json").read_text())["workers"]
    assert sum(worker["model"] == "gpt2" for worker in workers) == 2
    assert (tmp_path / "password").read_text().strip() not in (tmp_path / "log").read_text()
    eventually(lambda: not left_running(tmp_path), "the end of every process")


def test_redis_needs_a_fresh_password_that_no_command_line_shows(cluster, submit, tmp_path):
    lines = [
        'echo "$TOKENMILL_REDIS_PASSWORD" >> passwords',
        "cat /proc/[0-9]*/cmdline >> command-lines || true",
        "if TOKENMILL_REDIS_PASSWORD= tokenmill status; then exit 1; fi",
    ]
    assert [cluster.ended(submit(lines)) for _ in range(2)] == ["COMPLETED"] * 2
    first, second = (tmp_path / "passwords").read_bytes().split()
    assert first != second
    assert first not in (tmp_path / "command-lines").read_bytes()


@pytest.mark.parametrize(
    ("lines", "model", "message"),
    [
        (["tokenmill show nowhere", "touch went-on"], None, "is not a dataset"),
        (["tokenmill encode Hi --model gpt2", "touch went-on"], "missing.gguf", "Every daemon has ended"),
        (["touch went-on", "tokenmill dedup a --out b --overwrite"], None, "would wipe the progress"),
    ],
)
def test_a_failure_ends_the_job(cluster, submit, tmp_path, lines, model, message):
    assert cluster.ended(submit(lines, model)) == "FAILED"
    assert message in (tmp_path / "log").read_text()
    assert not (tmp_path / "went-on").exists()
    eventually(lambda: not left_running(tmp_path), "the end of every process")
