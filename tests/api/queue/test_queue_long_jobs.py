"""Long jobs on a real Redis, with the test as the worker."""

import random

import pytest

from tests.support.tasks import MODEL, SHARD, Queues, dataset, phase, small
from tokenmill.errors import InputError, JobError, LimitError
from tokenmill.queue import producer, unread
from tokenmill.queue.long import HeldTask
from tokenmill.queue.records import NO_MODEL, WINDOW
from tokenmill_worker.run.fleet import ledger


def test_the_same_command_attaches_while_the_job_runs_and_starts_it_anew_afterwards(queues: Queues) -> None:
    job = queues.plan(2)
    assert queues.client.submit(dataset(cwd="/elsewhere")) == job
    assert queues.drain() == ["0", "1", "advance"]
    assert queues.lasting_keys() == set()
    assert queues.client.submit(dataset()) == job
    assert (queues.client.wait([job], 0), queues.client.status(job).shards_done) == (set(), 0)
    assert queues.client.submit(dataset(append_eos=True)) != job


def test_jobs_take_turns_and_the_window_does_not_limit_workers(queues: Queues) -> None:
    first, second = queues.plan(500, "/first"), queues.plan(500, "/second")
    running = [queues.take().job_id for _ in range(160)]
    assert running.count(first) == pytest.approx(running.count(second), abs=16)
    assert queues.redis.llen("rq:queue:tokenmill.m.steps") == pytest.approx(2 * WINDOW + 160 / 8, abs=2)


def test_a_task_that_was_queued_twice_has_one_worker(queues: Queues) -> None:
    queues.plan(1)
    held = queues.take("first")
    assert not HeldTask(queues.connection, MODEL, held.id, "second").start()
    assert held.start(), "a start whose reply was lost is repeated"


def test_a_failed_task_ends_the_job_and_a_retry_plans_again_with_the_same_payload(queues: Queues) -> None:
    job = queues.plan(50)
    failing, neighbour = queues.take(), queues.take()
    payload = ledger.read_task(queues.connection, job, failing.turn).payload
    failing.finish(InputError("a.jsonl changed."))
    with pytest.raises(InputError, match=r"a\.jsonl changed"):
        queues.client.result(job, 0)
    assert queues.lasting_keys() == set()
    queues.client.retry(job)
    again = ledger.read_task(queues.connection, job, queues.take().turn)
    assert (queues.client.status(job).error, again.payload, again.phase) == (None, payload, None)
    assert not neighbour.report(SHARD)


def test_too_many_long_jobs_are_refused(queues: Queues, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(producer, "MAX_LONG_JOBS", 1)
    queues.client.submit(dataset())
    with pytest.raises(LimitError, match="1 unfinished long jobs"):
        queues.client.submit(dataset("/other"))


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
def test_whatever_happens_each_task_counts_once_and_the_backlog_is_what_is_left(queues: Queues, seed: int) -> None:
    chance, reconciler = random.Random(seed), queues.reconciler(attempts=1000)
    sizes = {queues.plan(tasks, f"/{tasks}"): tasks for tasks in chance.sample(range(20), 3)}
    left = {(job, str(index)) for job, tasks in sizes.items() for index in [*range(tasks), "advance"]}
    held: list[HeldTask] = []
    stale: list[HeldTask] = []
    while left:
        assert queues.backlog() == len(left)
        move = chance.choice([*["take", "complete"] * 3, "vanish", "back", "die", "later", "late", "tidy"])
        if move in ("take", "vanish") and (task := queues.pop(f"w{len(held) + len(stale)}")):
            if move == "take":
                queues.worker(task.worker)
                assert task.start()
                assert task.index != "advance" or {one for job, one in left if job == task.job_id} == {"advance"}
                held.append(task)
        elif move == "tidy":
            reconciler.reconcile()
        elif move == "late" and stale:
            queues.complete(chance.choice(stale))
        elif move in ("complete", "back", "die", "later") and held:
            stale.append(task := held.pop(chance.randrange(len(held))))
            if move == "complete":
                queues.complete(task)
                left.remove((task.job_id, task.index))
            elif move == "die":
                reconciler.release(MODEL, task.worker, "died")
            else:
                ledger.hand_back(queues.connection, task, delay=1e-6 * (move == "later"))
    assert {job.id: (job.state, job.shards_done, job.tokens) for job in queues.client.fleet().jobs} == {
        job: ("done", tasks, tasks * SHARD.tokens) for job, tasks in sizes.items()
    }
    assert queues.lasting_keys() == set()


def test_the_backlog_counts_a_job_that_no_daemon_has_seen_and_follows_its_phases(queues: Queues) -> None:
    def backlogs() -> tuple[int, int]:
        return queues.backlog(), queues.backlog(NO_MODEL)

    job = queues.client.submit(dataset())
    planning = queues.take()
    assert backlogs() == (2, 0)
    queues.complete(planning, phase(1))
    assert backlogs() == (2, 0)
    queues.complete(queues.take())
    assert backlogs() == (1, 1)
    queues.complete(queues.take(), phase(40, "shuffle", needs="nothing"))
    assert (backlogs(), queues.client.status(job).waiting) == ((1, 41), "waiting for a daemon")
    queues.client.cancel(job)
    assert (backlogs(), queues.lasting_keys()) == ((0, 0), set())
