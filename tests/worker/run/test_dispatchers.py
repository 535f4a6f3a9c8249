"""The contract that both dispatchers keep, on real worker processes that run the scripted job."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest

from tests.support import scripted
from tests.support.fleet import Daemon, site_environment
from tests.support.redis import RedisServer, eventually
from tests.support.scripted import release, tries
from tokenmill import Client, Tokenizer
from tokenmill.errors import InputError, JobCancelledError, JobError, TransientError
from tokenmill.jobs import CountSpec
from tokenmill_worker.run.local import pool
from tokenmill_worker.run.policy import Policy
from tools.llama_source import vocabulary

SPM = vocabulary("llama-spm")


class Rig:
    """Two workers for `model`, and three attempts for a task."""

    def __init__(self, client: Client, model: str) -> None:
        self.client = client
        self.model = model

    def start(self, out, phases, acts=None, **options):
        return self.client.submit(scripted.job(self.model, out, phases, acts, **options))

    def await_rest(self):
        eventually(lambda: not any(worker.task for worker in self.client.fleet().workers), "idle workers")


@contextmanager
def rig_up(kind: str, folder: Path, *, stall: float = 600) -> Iterator[Rig]:
    site = site_environment(folder / "site", scripted.__name__)
    if kind == "local":
        with pytest.MonkeyPatch.context() as patch, Client(workers=2) as client:
            patch.setattr(pool, "POLICY", Policy(attempts=3, backoff=0.01, stall=stall, silence=stall))
            patch.syspath_prepend(folder / "site")
            yield Rig(client, str(SPM))
        return
    flags = ("--attempts=3", "--backoff=0.01", f"--stall={stall}", f"--lease={stall}")
    env = site | {"SCRIPTED_SILENCE": str(stall)}
    with (
        RedisServer(folder / "redis") as redis,
        Daemon(redis.url, {"m": SPM}, *flags, root=folder.parent, workers=2, env=env) as daemon,
        Client(redis.url) as client,
    ):
        yield Rig(client, "m")
    assert "Traceback" not in "".join(line for line in daemon.log().splitlines() if "a bug" not in line)


KINDS = ["local", "fleet"]


@pytest.fixture(scope="module", params=KINDS)
def rig(request, tmp_path_factory):
    with rig_up(request.param, tmp_path_factory.mktemp("rig")) as rig:
        yield rig


def test_phases_run_in_order_and_each_task_once(rig, tmp_path):
    phases = {"a": 20, "none": 0, "free": 9, "b": 3}
    before = time.time()
    job = rig.start(tmp_path, phases, overwrite=True)
    assert job.result(120) == {"phases": list(phases)}
    rounds = [["plan"]]
    for name, count in phases.items():
        rounds += [[f"{name}{index}" for index in range(count)], [f"after-{name}"]]
    assert all(len(tries(tmp_path, task)) == 1 for tasks in rounds for task in tasks)
    times = [time for tasks in rounds for time in sorted((tmp_path / f"{task}.log").stat().st_mtime for task in tasks)]
    assert times == sorted(times)
    status = job.status()
    assert (status.state, status.phase, status.shards_done, status.shards_total) == ("done", "b", 3, 3)
    assert (status.size_done, status.size_total, status.tokens) == (300, 300, 30)
    assert (status.plan, status.out, status.overwrite) == ("key-a", str(tmp_path), True)
    assert before <= status.submitted <= status.started <= status.finished


def test_a_job_may_have_no_phase(rig, tmp_path):
    assert rig.start(tmp_path, {}).result(120) == {"phases": []}


@pytest.mark.parametrize("done", [[0, 2], [0, 1, 2, 3]])
def test_a_resumed_phase_runs_only_what_is_left(rig, tmp_path, done):
    job = rig.start(tmp_path, {"a": 4}, done=done)
    job.result(120)
    assert [index for index in range(4) if not tries(tmp_path, f"a{index}")] == done
    assert (job.status().shards_done, job.status().tokens, job.status().size_resumed) == (4, 40, 100 * len(done))


def test_a_later_phase_runs_on_all_workers_and_shows_its_own_progress(rig, tmp_path):
    job = rig.start(tmp_path, {"a": 3, "free": 2}, {"a1": "reject", "free0": "hold", "free1": "hold"}, max_rejects=1)
    eventually(lambda: (job.status().phase, job.status().size_done) == ("free", 80), "the progress of both tasks")
    assert (job.status().shards_done, job.status().rejected) == (0, 1)
    release(tmp_path)
    job.result(120)


def test_too_many_rejects_end_the_phase_early(rig, tmp_path):
    acts = {"a0": "reject", "a1": "reject"} | {f"a{index}": "hold" for index in range(2, 50)}
    job = rig.start(tmp_path, {"a": 50}, acts, max_rejects=1)
    job.result(120)
    assert (job.status().shards_done, job.status().rejected) == (2, 2)
    rig.await_rest()


@pytest.mark.parametrize("task", ["plan", "a1", "after-a"])
def test_a_dead_workers_task_runs_again(rig, tmp_path, task):
    job = rig.start(tmp_path, {"a": 3}, {task: "die"})
    job.result(120)
    assert (len(set(tries(tmp_path, task))), job.status().documents) == (2, 3)


def test_a_task_that_keeps_killing_workers_fails_its_job_and_can_be_retried(rig, tmp_path):
    job = rig.start(tmp_path, {"a": 3}, {"a1": "die die die"})
    with pytest.raises(
        JobError, match='Tried task 1 of "a" 3 times, and the last time its worker was ended by signal 9'
    ):
        job.result(120)
    job.retry()
    assert job.result(120) == {"phases": ["a"]}
    assert (job.status().error, job.status().shards_done) == (None, 3)


def test_a_small_job_that_kills_workers_fails_alone(rig, tmp_path):
    held = rig.start(tmp_path, {"a": 2}, {"a0": "hold " * 9, "a1": "hold " * 9})
    eventually(lambda: tries(tmp_path, "a0") and tries(tmp_path, "a1"))
    specs = [CountSpec(model=rig.model, documents=[text]) for text in ("a", "poison", "b")]
    before, poison, after = rig.client.submit_many(specs)
    eventually(lambda: poison.status().ended or len(tries(tmp_path, "a0") + tries(tmp_path, "a1")) > 2, "a death")
    release(tmp_path)
    with pytest.raises(JobError, match="Tried this count job 3 times"):
        poison.result(120)
    assert before.result(120) == after.result(120) == [2]
    held.result(120)


def test_passing_errors_are_retried_but_not_for_ever(rig, tmp_path):
    rig.start(tmp_path / "a", {"a": 1}, {"a0": "stumble stumble"}).result(120)
    with pytest.raises(TransientError, match=r"bucket is busy\. Gave up after 3 attempts"):
        rig.start(tmp_path / "b", {"a": 1}, {"a0": "stumble stumble stumble"}).result(120)


@pytest.mark.parametrize(("act", "error", "message"), [("fail", InputError, "is bad"), ("crash", JobError, "KeyError")])
def test_a_failed_task_stops_the_others_and_costs_no_worker(rig, tmp_path, act, error, message):
    job = rig.start(tmp_path, {"a": 50}, {f"a{index}": "hold" for index in range(50)} | {"a1": act})
    with pytest.raises(error, match=message):
        job.result(120)
    assert message in job.status().error
    rig.await_rest()
    assert not tries(tmp_path, "a9")
    assert psutil.pid_exists(tries(tmp_path, "a1")[0])


def test_a_small_job_does_not_wait_for_a_task(rig, tmp_path):
    job = rig.start(tmp_path, {"a": 4}, {"a0": "hold", "a1": "hold"})
    eventually(lambda: job.status().size_done == 80, "the progress of both running tasks")
    for _ in range(3):
        assert rig.client.count(["Hello world"], model=rig.model, timeout=120) == [3]
    assert job.status().shards_done == 0
    release(tmp_path)
    job.result(120)


def test_an_idle_worker_gets_the_small_jobs_that_a_busy_one_cannot_come_to(rig, tmp_path):
    job = rig.start(tmp_path, {"a": 1}, {"a0": "upload"})
    eventually(lambda: tries(tmp_path, "a0"))
    assert [rig.client.count(["Hello"], model=rig.model, timeout=120) for _ in range(4)] == [[2]] * 4
    release(tmp_path)
    job.result(120)


def test_jobs_take_turns(rig, tmp_path):
    """If the short job's turn came after all of the long one's tasks, the last two would keep both workers from it."""
    acts = {"a0": "hold", "a1": "hold", "a298": "until-cancelled", "a299": "until-cancelled"}
    long = rig.start(tmp_path / "long", {"a": 300}, acts)
    eventually(lambda: long.status().size_done == 80)
    short = rig.start(tmp_path / "short", {"a": 3})
    release(tmp_path / "long")
    short.result(120)
    assert long.status().state == "running"
    long.cancel()
    rig.await_rest()


def test_only_cancel_stops_a_running_job(rig, tmp_path):
    job = rig.start(tmp_path, {"a": 1}, {"a0": "hold"})
    eventually(lambda: tries(tmp_path, "a0"))
    with pytest.raises(TimeoutError):
        job.result(timeout=0.01)
    job.forget()
    with pytest.raises(JobError, match=r"is running\. Only a failed or cancelled job"):
        job.retry()
    assert job.status().state == "running"
    job.cancel()
    with pytest.raises(JobCancelledError):
        job.result(120)
    rig.await_rest()

    job.retry()
    job.result(120)
    job.cancel()
    job.forget()
    with pytest.raises(JobError, match=r"is done\. Only a failed or cancelled job"):
        job.retry()


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_a_worker_that_spins_or_freezes_is_replaced_but_not_one_that_uploads(kind, tmp_path):
    # On a busy machine, a worker that had to certify the model first could seem to stall.
    Tokenizer(SPM).count("")
    with rig_up(kind, tmp_path, stall=3) as rig:
        upload = rig.start(tmp_path / "upload", {"a": 1}, {"a0": "upload"})
        eventually(lambda: tries(tmp_path / "upload", "a0"))
        rig.start(tmp_path, {"a": 1}, {"a0": "spin freeze"}).result(120)
        eventually(lambda: not any(map(psutil.pid_exists, tries(tmp_path, "a0")[:2])), "the end of both workers")
        release(tmp_path / "upload")
        upload.result(120)
        assert len(tries(tmp_path / "upload", "a0")) == 1
