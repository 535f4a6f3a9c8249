"""Small jobs on a real Redis, with the test as the worker."""

import threading

import pytest

from tests.support.redis import RedisServer, eventually
from tests.support.tasks import INFO, MODEL, Queues, small
from tokenmill import jobs, limits
from tokenmill.dispatch.fleet import FleetDispatcher
from tokenmill.errors import (
    InputError,
    JobCancelledError,
    JobError,
    JobTimeoutError,
    LimitError,
    PassingError,
    QueueError,
    UnknownModelError,
)
from tokenmill.queue import overview, producer


def test_waiting_jobs_are_taken_as_one_batch_in_order(queues: Queues) -> None:
    specs = [small(f'"é\n{number}\\') for number in range(limits.BATCH_JOBS + 5)]
    ids = queues.client.submit_many(specs)
    worker = queues.worker()
    first, second = worker.take_small(), worker.take_small()
    assert (len(first), len(second)) == (limits.BATCH_JOBS, 5)
    assert [jobs.decode(task.payload()) for task in first + second] == specs
    assert [task.lease.task for task in first + second] == ids


def test_a_batch_ends_at_its_size_limit(queues: Queues) -> None:
    queues.client.submit_many([small("x" * (limits.BATCH_SIZE // 2))] * 3)
    assert len(queues.worker().take_small()) == 2


def test_results_and_errors_reach_their_own_jobs(queues: Queues) -> None:
    good, bad = queues.client.submit_many([small(), small()])
    worker = queues.worker()
    first, second = worker.take_small()
    worker.complete({first.lease: bytes(range(256)), second.lease: InputError("caf\udce9.txt is broken.")})
    assert queues.client.result(good, 0) == bytes(range(256))
    with pytest.raises(InputError, match=r"caf\\udce9.txt is broken"):
        queues.client.result(bad, 0)
    assert [queues.client.status(job).state for job in (good, bad)] == ["done", "failed"]
    assert queues.lasting_keys() == set()


def test_a_result_lasts_a_day_unread_and_ten_minutes_once_read(queues: Queues) -> None:
    job, worker = queues.client.submit(small()), queues.worker()
    worker.complete({worker.take_small()[0].lease: b"ids"})
    keys = [f"rq:job:{job}", f"rq:results:{job}"]
    assert all(23 * 3600 < queues.redis.ttl(key) <= 24 * 3600 for key in keys)
    queues.client.result(job, 0)
    assert all(0 < queues.redis.ttl(key) <= 600 for key in keys)


@pytest.mark.parametrize("state", ["queued", "running", "done"])
def test_a_forgotten_job_leaves_nothing(queues: Queues, state: str) -> None:
    before = set(queues.redis.keys())
    job, worker = queues.client.submit(small()), queues.worker()
    tasks = worker.take_small() if state != "queued" else []
    if state == "done":
        worker.complete({tasks[0].lease: b"ids"})
    queues.client.forget(job)
    for task in tasks:
        worker.complete({task.lease: b"late"})
    assert set(queues.redis.keys()) == before
    with pytest.raises(JobError, match="knows no job"):
        queues.client.result(job, 0)


def test_a_cancelled_job_ignores_its_worker_and_can_be_retried(queues: Queues) -> None:
    job, worker = queues.client.submit(small()), queues.worker()
    [task] = worker.take_small()
    queues.client.cancel(job)
    worker.complete({task.lease: b"late"})
    with pytest.raises(JobCancelledError):
        queues.client.result(job, 0)
    queues.client.retry(job)
    [again] = worker.take_small()
    worker.complete({again.lease: again.payload()})
    assert jobs.decode(queues.client.result(job, 0)) == small()
    with pytest.raises(JobError, match="nothing to retry"):
        queues.client.retry(job)


def test_the_jobs_of_a_batch_that_killed_a_worker_go_one_by_one(queues: Queues) -> None:
    ids, worker = queues.client.submit_many([small()] * 3), queues.worker()
    worker.blame([task.lease for task in worker.take_small()], "its worker died")
    later = queues.client.submit_many([small()] * 2)
    batches = [[task.lease.task for task in worker.take_small()] for _ in range(4)]
    assert batches == [*([job] for job in ids), later]


def test_a_passing_error_waits_twice_as_long_each_time(queues: Queues) -> None:
    job, worker = queues.client.submit(small()), queues.worker(attempts=4)
    scheduled, delays = f"rq:scheduled:tokenmill.{MODEL}.small", []
    for _ in range(3):
        worker.retry_later([worker.take_small()[0].lease], PassingError("S3 is down."), backoff=20)
        delays.append(queues.redis.zscore(scheduled, job) - queues.redis.time()[0])
        worker.reconcile()
        assert (worker.take_small(), queues.backlog()) == ([], 1)
        queues.redis.zadd(scheduled, {job: 1})
        worker.reconcile()
    assert delays == pytest.approx([20, 40, 60], abs=9)
    worker.retry_later([worker.take_small()[0].lease], PassingError("S3 is down."), backoff=20)
    with pytest.raises(PassingError, match=r"S3 is down. Gave up after 4 attempts"):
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
    queues.worker().heartbeat({}, INFO, done=0, failed=0)
    assert queues.client.status(job).waiting is None
    assert queues.client.fleet().workers == [INFO]


@pytest.mark.parametrize(
    ("module", "name", "limit"), [(limits, "MAX_QUEUED_JOBS", 2), (producer, "MAX_QUEUED_SIZE", 25_000)]
)
def test_a_full_queue_points_to_datasets_until_it_drains(
    queues: Queues, monkeypatch: pytest.MonkeyPatch, module: object, name: str, limit: int
) -> None:
    monkeypatch.setattr(module, name, limit)
    spec, worker = small("x" * 10_000), queues.worker()
    queues.client.submit_many([spec, spec])
    with pytest.raises(LimitError, match="dataset job"):
        queues.client.submit(spec)
    worker.complete({worker.take_small()[0].lease: b""})
    queues.client.submit(spec)


def test_a_redis_out_of_memory_refuses_jobs_but_lets_workers_drain_it(queues: Queues) -> None:
    job, worker = queues.client.submit(small()), queues.worker()
    worker.reconcile()
    queues.redis.config_set("maxmemory", 1)
    with pytest.raises(QueueError, match="out of memory"):
        queues.client.submit(small())
    [task] = worker.take_small()
    assert worker.heartbeat({task.lease: None}, INFO, done=0, failed=0) == set()
    overview.declare(queues.connection, [MODEL])
    worker.reconcile()
    worker.complete({task.lease: b"ids"})
    assert queues.client.result(job, 0) == b"ids"


def test_a_waiting_client_sends_its_job_again_when_redis_lost_it(queues: Queues, redis_server: RedisServer) -> None:
    job, worker, results = queues.client.submit(small()), queues.worker(), []
    waiter = threading.Thread(target=lambda: results.append(queues.client.result(job, 120)))
    waiter.start()
    redis_server.kill()
    redis_server.start()
    [task] = eventually(worker.take_small)
    worker.complete({task.lease: b"ids"})
    waiter.join()
    assert results == [b"ids"]


def test_a_client_gives_up_on_a_redis_that_stays_away(
    queues: Queues, redis_server: RedisServer, caplog: pytest.LogCaptureFixture
) -> None:
    client = FleetDispatcher(queues.url, patience=0.3)
    job = client.submit(small())
    redis_server.kill()
    with pytest.raises(QueueError, match=f"Redis at {queues.url} cannot be reached"):
        client.result(job, None)
    assert caplog.messages == [f"Redis at {queues.url} does not answer. Waiting up to 0.3 s."]
