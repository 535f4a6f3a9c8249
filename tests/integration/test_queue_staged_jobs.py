"""Staged jobs on a real Redis, with the test as the worker."""

import random

import pytest

from tests.support.tasks import INFO, SHARD, Queues, dataset, small, take
from tokenmill.errors import IncompatibleWorkerError, InputError, JobError, PassingError
from tokenmill.queue import unread
from tokenmill.queue.consumer import Consumer, Step
from tokenmill.queue.records import WINDOW
from tokenmill_worker.steps import Counts, Phase


def drain(worker: Consumer) -> list[Step]:
    steps = []
    while step := worker.take_step():
        steps.append(step)
        if step.stage == "finish":
            worker.complete({step.lease: b"{}"})
        else:
            worker.complete_shard(step.lease, SHARD)
    return steps


def test_a_resumed_job_runs_only_the_missing_shards_and_then_its_last_step(queues: Queues) -> None:
    job = queues.plan(8, done=[0, 1, 5])
    assert [step.stage for step in drain(queues.worker())] == ["2", "3", "4", "6", "7", "finish"]
    status = queues.client.status(job)
    assert (status.state, status.shards_done, status.tokens, status.size_resumed) == ("done", 8, 240, 300)
    assert (queues.client.result(job, 0), status.out) == (b"{}", "/out")
    assert queues.lasting_keys() == set()


def test_the_same_command_attaches_while_the_job_runs_and_starts_it_anew_afterwards(queues: Queues) -> None:
    job = queues.plan(2)
    assert queues.client.submit(dataset(cwd="/elsewhere")) == job
    assert [step.stage for step in drain(queues.worker())] == ["0", "1", "finish"]
    assert queues.client.submit(dataset()) == job
    assert queues.client.wait([job], 0) == set()
    assert take(queues.worker()).stage == "begin"
    assert queues.client.submit(dataset(append_eos=True)) != job


def test_datasets_take_turns_and_the_window_does_not_limit_workers(queues: Queues) -> None:
    first, second = queues.plan(500, "/first"), queues.plan(500, "/second")
    worker = queues.worker()
    running = [take(worker).job for _ in range(20 * WINDOW)]
    assert running.count(first) == running.count(second)
    assert queues.redis.llen("rq:queue:tokenmill.m.steps") == 2 * WINDOW


def test_a_worker_that_wakes_after_its_shard_moved_is_not_counted(queues: Queues) -> None:
    job, frozen, other = queues.plan(1), queues.worker("frozen", lease=0), queues.worker("other")
    old = take(frozen)
    assert (other.reconcile(), other.leases()) == (1, {old.lease: True})
    other.blame([old.lease], "its worker stopped answering")
    new = take(other)
    assert frozen.heartbeat({old.lease: SHARD}, INFO, done=0, failed=0) == {old.lease}
    for worker, step in [(frozen, old), (other, new), (other, new)]:
        worker.complete_shard(step.lease, SHARD)
    status = queues.client.status(job)
    assert (status.shards_done, status.tokens) == (1, SHARD.tokens)


def test_a_heartbeat_renews_the_lease_and_shows_progress(queues: Queues) -> None:
    job = queues.plan(2)
    step = take(queues.worker(lease=0))
    assert queues.worker().heartbeat({step.lease: Counts(size=40, tokens=7)}, INFO, done=0, failed=0) == set()
    assert queues.worker().reconcile() == 0
    status = queues.client.status(job)
    assert (status.state, status.size_done, status.tokens, status.shards_done) == ("running", 40, 7, 0)


def test_a_worker_passes_over_a_job_that_it_handed_back_and_status_says_why(queues: Queues) -> None:
    unfit, fit = queues.plan(9, "/unfit"), queues.plan(1, "/fit")
    worker = queues.worker(attempts=1)
    worker.heartbeat({}, INFO, done=0, failed=0)
    worker.hand_back([take(worker).lease], because=IncompatibleWorkerError("another fingerprint"))
    assert queues.client.status(unfit).waiting == "another fingerprint"
    assert take(worker, [unfit]).job == fit
    assert worker.take_step([unfit]) is None
    assert take(worker).stage == "0"


def test_too_many_rejects_bring_the_last_step_forward(queues: Queues) -> None:
    queues.plan(50, max_rejects=1)
    worker = queues.worker()
    for _ in range(2):
        worker.complete_shard(take(worker).lease, Counts(rejected=1))
    assert [step.stage for step in drain(worker)] == ["finish"]


def test_a_failed_shard_ends_the_job_and_a_retry_plans_again(queues: Queues) -> None:
    job, worker = queues.plan(50), queues.worker()
    failing, neighbour = take(worker), take(worker)
    worker.complete({failing.lease: InputError("a.jsonl changed.")})
    with pytest.raises(InputError, match=r"a\.jsonl changed"):
        queues.client.result(job, 0)
    assert queues.lasting_keys() == set()
    queues.client.retry(job)
    assert (queues.client.status(job).error, take(worker).stage) == (None, "begin")
    assert worker.heartbeat({neighbour.lease: SHARD}, INFO, done=0, failed=0) == {neighbour.lease}


def test_a_job_that_was_not_watched_lately_is_not_sent_again(queues: Queues, monkeypatch: pytest.MonkeyPatch) -> None:
    job = queues.client.submit(dataset(overwrite=True))
    queues.redis.flushall()
    assert queues.client.status(job).state == "queued"
    queues.redis.flushall()
    monkeypatch.setattr(unread, "RECENT", 0)
    with pytest.raises(JobError, match="resumes from its output folder"):
        queues.client.status(job)


def test_a_client_keeps_a_bounded_memory_of_jobs_and_its_dataset_in_it(
    queues: Queues, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setattr(unread, "MAX_SIZE", 20_000)
    job = queues.client.submit(dataset())
    oldest, *_, newest = queues.client.submit_many([small()] * 200)
    queues.redis.flushall()
    assert queues.client.wait([job, oldest, newest], 0) == {oldest}


def test_an_id_that_spells_another_key_is_unknown(queues: Queues) -> None:
    job = queues.plan(9)
    for request in (queues.client.status, queues.client.cancel, queues.client.retry):
        with pytest.raises(JobError, match="knows no job"):
            request(f"{job}:todo")


def test_100000_shards_cost_little_memory(queues: Queues) -> None:
    job = queues.plan(100_000)
    keys = queues.redis.keys()
    assert len(keys) < 20
    assert sum(queues.redis.memory_usage(key, samples=0) for key in keys) < 1_000_000
    assert (queues.backlog(), queues.client.status(job).shards_total) == (100_001, 100_000)


@pytest.mark.parametrize("seed", range(8))
def test_whatever_happens_each_shard_counts_once_and_the_backlog_is_what_is_left(queues: Queues, seed: int) -> None:
    chance, worker = random.Random(seed), queues.worker(attempts=1000)
    sizes = {queues.plan(shards, f"/{shards}"): shards for shards in chance.sample(range(30), 3)}
    left = {(job, str(stage)) for job, shards in sizes.items() for stage in [*range(shards), "finish"]}
    held: list[Step] = []
    stale: list[Step] = []

    def complete(step: Step) -> None:
        if step.stage == "finish":
            worker.complete({step.lease: b"{}"})
        else:
            worker.complete_shard(step.lease, SHARD)

    while left:
        assert queues.backlog() == len(left)
        move = chance.choice(["take", "take", "take", "complete", "complete", "back", "blame", "later", "late", "tidy"])
        if move == "take" and (step := worker.take_step()):
            assert step.stage != "finish" or {stage for job, stage in left if job == step.job} == {"finish"}
            held.append(step)
        elif move == "tidy":
            worker.reconcile()
        elif move == "late" and stale:
            complete(chance.choice(stale))
        elif move in ("complete", "back", "blame", "later") and held:
            stale.append(step := held.pop(chance.randrange(len(held))))
            if move == "complete":
                complete(step)
                left.remove((step.job, step.stage))
            elif move == "back":
                worker.hand_back([step.lease])
            elif move == "blame":
                worker.blame([step.lease], "its worker died")
            else:
                worker.retry_later([step.lease], PassingError("Busy."), backoff=0)
    assert {job.id: (job.state, job.shards_done) for job in queues.client.fleet().jobs} == {
        job: ("done", shards) for job, shards in sizes.items()
    }
    assert queues.lasting_keys() == set()


def test_the_backlog_counts_a_job_that_no_daemon_has_seen(queues: Queues) -> None:
    job, worker = queues.client.submit(dataset()), queues.worker()
    assert queues.backlog() == 2
    step = take(worker)
    assert queues.backlog() == 2
    worker.complete_plan(step.lease, Phase(name="tokenize", key="plan", tasks=40))
    assert queues.backlog() == 41
    queues.client.cancel(job)
    assert (queues.backlog(), queues.lasting_keys()) == (0, set())
