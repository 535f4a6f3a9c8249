"""Small jobs on a real Redis, with the test as the worker."""

import threading
from pathlib import Path

import pytest

from tests.support.redis import RedisServer, eventually
from tests.support.tasks import MODEL, Queues, small
from tokenmill import Client, jobs, limits
from tokenmill.dispatch.fleet import FleetDispatcher
from tokenmill.errors import (
    InputError,
    JobCancelledError,
    JobError,
    JobTimeoutError,
    LimitError,
    QueueError,
    TransientError,
    UnknownModelError,
)
from tokenmill.queue import overview
from tokenmill.queue import small as small_jobs
from tokenmill_worker.run.fleet import ledger
from tokenmill_worker.run.policy import Policy


def test_waiting_jobs_are_taken_as_one_batch_in_order(queues: Queues) -> None:
    specs = [small(f'"é\n{number}\\') for number in range(limits.BATCH_JOBS + 5)]
    ids = queues.client.submit_many(specs)
    worker = queues.worker()
    first = worker.take()
    assert worker.take() == first, "a take whose reply was lost is repeated"
    worker.finish(dict.fromkeys(first, b""))
    second = worker.take()
    assert (len(first), len(second)) == (limits.BATCH_JOBS, 5)
    assert list((first | second).items()) == list(zip(ids, map(jobs.encode, specs), strict=True))


def test_a_batch_ends_at_its_size_limit(queues: Queues) -> None:
    queues.client.submit_many([small("x" * (limits.BATCH_SIZE // 2))] * 3)
    assert len(queues.worker().take()) == 2


def test_a_busy_worker_takes_only_short_untried_jobs_ahead_of_their_turn(queues: Queues) -> None:
    running, tried = queues.client.submit_many([small(), small()])
    worker = queues.worker()
    worker.take()
    worker.requeue(tried, attempts=1)
    long, short = queues.client.submit_many([small("x" * 2000), small()])
    assert (list(worker.take_ahead(1000)), worker.take_ahead(1000)) == ([short], {})
    assert [job.id for job in worker.held()] == [running, short]
    assert [list(queues.worker(name).take()) for name in "ab"] == [[tried], [long]]

    queues.client.cancel(running)
    assert (worker.holds_any([running]), worker.holds_any([running, short])) == (False, True)


def test_a_job_has_waited_since_it_was_last_queued(queues: Queues) -> None:
    job, worker = queues.client.submit(small()), queues.worker()
    queues.redis.hincrbyfloat(f"rq:job:{job}", "since", -1000)
    assert 1000 <= worker.take().waits[job] < 2000
    worker.requeue(job, attempts=0)
    assert 0 <= worker.take().waits[job] < 1000


def test_results_and_errors_reach_their_own_jobs(queues: Queues) -> None:
    good, bad = queues.client.submit_many([small(), small()])
    worker = queues.worker()
    worker.take()
    worker.finish({good: bytes(range(256)), bad: InputError("caf\udce9.txt is broken.")})
    assert queues.client.result(good, 0) == bytes(range(256))
    with pytest.raises(InputError, match=r"caf\\udce9.txt is broken"):
        queues.client.result(bad, 0)
    assert [queues.client.status(job).state for job in (good, bad)] == ["done", "failed"]
    assert queues.lasting_keys() == set()


def test_a_result_lasts_a_day_unread_and_ten_minutes_once_read(queues: Queues) -> None:
    job, worker = queues.client.submit(small()), queues.worker()
    worker.finish(dict.fromkeys(worker.take(), b"ids"))
    keys = [f"rq:job:{job}", f"rq:results:{job}"]
    assert all(23 * 3600 < queues.redis.ttl(key) <= 24 * 3600 for key in keys)
    queues.client.result(job, 0)
    assert all(0 < queues.redis.ttl(key) <= 600 for key in keys)


@pytest.mark.parametrize("state", ["queued", "running", "done"])
def test_a_forgotten_job_leaves_nothing(queues: Queues, state: str) -> None:
    worker, before = queues.worker(), set(queues.redis.keys())
    job = queues.client.submit(small())
    if state != "queued":
        worker.take()
    if state == "done":
        worker.finish({job: b"ids"})
    queues.client.forget(job)
    worker.finish({job: b"late"})
    assert set(queues.redis.keys()) == before
    with pytest.raises(JobError, match="knows no job"):
        queues.client.result(job, 0)


def test_a_cancelled_job_ignores_its_worker_and_can_be_retried(queues: Queues) -> None:
    job, worker = queues.client.submit(small()), queues.worker()
    worker.take()
    queues.client.cancel(job)
    worker.finish({job: b"late"})
    with pytest.raises(JobCancelledError):
        queues.client.result(job, 0)
    queues.client.retry(job)
    worker.finish(worker.take())
    assert jobs.decode(queues.client.result(job, 0)) == small()
    with pytest.raises(JobError, match="Only a failed"):
        queues.client.retry(job)


def test_the_jobs_of_a_batch_that_killed_a_worker_go_one_by_one(queues: Queues) -> None:
    ids = queues.client.submit_many([small()] * 3)
    queues.worker().take()
    queues.reconciler().release(MODEL, "w", "died")
    later = queues.client.submit_many([small()] * 2)
    assert [list(queues.worker(name).take()) for name in "abcd"] == [*([job] for job in ids), later]


def test_a_worker_whose_lease_has_lapsed_takes_nothing(queues: Queues) -> None:
    queues.client.submit(small())
    assert queues.worker(lease=0).take() == {}


def test_a_transient_error_waits_twice_as_long_each_time(queues: Queues) -> None:
    job, worker, reconciler = queues.client.submit(small()), queues.worker(), queues.reconciler()
    scheduled, delays = f"rq:scheduled:tokenmill.{MODEL}.small", []

    def stumble() -> bool:
        worker.take()
        policy = Policy(attempts=4, backoff=20)
        return ledger.try_again(queues.connection, policy, *worker.held(), TransientError("S3 is down."))

    while stumble():
        delays.append(queues.redis.zscore(scheduled, job) - queues.redis.time()[0])
        reconciler.reconcile()
        assert (worker.take(), queues.backlog()) == ({}, 1)
        assert queues.client.status(job).waiting == "trying again after: S3 is down."
        queues.redis.zadd(scheduled, {job: 1})
        reconciler.reconcile()
    assert delays == pytest.approx([20, 40, 60], abs=9)
    with pytest.raises(TransientError, match=r"S3 is down. Gave up after 4 attempts"):
        queues.client.result(job, 0)


def test_an_unknown_name_is_refused_with_the_known_ones(queues: Queues) -> None:
    overview.declare(queues.connection, ["qwen"])
    with pytest.raises(UnknownModelError, match=r'"lama" .*known: m, qwen'):
        queues.client.submit_many([small(), jobs.TokenizeSpec(model="lama", documents=[])])
    assert queues.backlog() == 0


def test_a_client_restores_a_name_that_redis_lost_but_not_one_that_was_removed(queues: Queues) -> None:
    queues.client.submit(small())
    queues.redis.flushall()
    queues.client.submit(small())
    assert queues.client.models() == [MODEL]
    overview.undeclare(queues.connection, [MODEL])
    with pytest.raises(UnknownModelError):
        queues.client.submit(small())


def test_a_job_says_that_it_waits_until_a_worker_is_alive(queues: Queues) -> None:
    job = queues.client.submit(small())
    with pytest.raises(JobTimeoutError, match='waiting for a worker that serves "m"'):
        queues.client.result(job, 0.01)
    queues.worker()
    assert queues.client.status(job).waiting is None


@pytest.mark.parametrize(
    ("module", "name", "limit"), [(limits, "MAX_QUEUED_JOBS", 2), (small_jobs, "MAX_QUEUED_SIZE", 25_000)]
)
def test_a_full_queue_points_to_datasets_until_it_drains(
    queues: Queues, monkeypatch: pytest.MonkeyPatch, module: object, name: str, limit: int
) -> None:
    monkeypatch.setattr(module, name, limit)
    spec, worker = small("x" * 10_000), queues.worker()
    queues.client.submit_many([spec, spec])
    with pytest.raises(LimitError, match="dataset job"):
        queues.client.submit(spec)
    worker.finish(dict.fromkeys(worker.take(), b""))
    queues.client.submit(spec)


def test_the_limit_counts_the_bytes_of_pending_jobs_alone(queues: Queues) -> None:
    ids, worker = queues.client.submit_many([small("x" * 10**size) for size in range(5)]), queues.worker()
    sizes = [queues.redis.hstrlen(f"rq:job:{job}", "data") for job in ids]

    def counted() -> int:
        return int(queues.redis.get(f"tokenmill:bytes:{MODEL}"))

    assert counted() == sum(sizes)
    worker.take()
    worker.requeue(ids[0], attempts=1)
    worker.requeue(ids[1], attempts=1, delay=60)
    assert counted() == sum(sizes)
    worker.finish({ids[2]: b"ids", ids[3]: InputError("Bad.")})
    queues.client.forget(ids[4])
    assert counted() == sizes[0] + sizes[1]
    queues.client.retry(ids[3])
    assert counted() == sizes[0] + sizes[1] + sizes[3]


def test_a_redis_out_of_memory_refuses_jobs_but_lets_workers_drain_it(queues: Queues) -> None:
    job, worker = queues.client.submit(small()), queues.worker()
    queues.redis.config_set("maxmemory", 1)
    with pytest.raises(QueueError, match="out of memory"):
        queues.client.submit(small())
    worker.finish(dict.fromkeys(worker.take(), b"ids"))
    assert queues.client.result(job, 0) == b"ids"


def test_a_waiting_client_sends_its_job_again_when_redis_lost_it(queues: Queues, redis_server: RedisServer) -> None:
    job, worker, results = queues.client.submit(small()), queues.worker(), []
    waiter = threading.Thread(target=lambda: results.append(queues.client.result(job, 120)))
    waiter.start()
    redis_server.kill()
    redis_server.start()
    eventually(lambda: queues.worker().take())
    worker.finish({job: b"ids"})
    waiter.join()
    assert results == [b"ids"]


def test_a_client_gives_up_on_a_redis_that_stays_away(
    queues: Queues, redis_server: RedisServer, caplog: pytest.LogCaptureFixture
) -> None:
    client = FleetDispatcher(queues.url, outage_seconds=0.3)
    job = client.submit(small())
    redis_server.kill()
    with pytest.raises(QueueError, match=f"Redis at {queues.url} cannot be reached"):
        client.result(job, None)
    assert caplog.messages == [f"Redis at {queues.url} does not answer. Waiting up to 0.3 s."]


def test_a_path_is_never_taken_for_a_served_name(queues: Queues) -> None:
    with Client(queues.url) as client:
        served = [client.metadata(model).status().model for model in (MODEL, f"./{MODEL}", Path(MODEL))]
    assert served == [MODEL, None, None]
