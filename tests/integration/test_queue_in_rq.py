"""RQ's own classes and command see our tasks as ordinary jobs."""

import subprocess
import sys
import zlib

import pytest
from rq import Queue, Worker
from rq.job import Job
from rq.results import Result
from rq.serializers import JSONSerializer

from tests.support.tasks import INFO, SHARD, Queues, small, take
from tokenmill import jobs
from tokenmill.errors import InputError, JobCancelledError, JobError
from tokenmill.queue import records


def rq_queue(queues: Queues, lane: str) -> Queue:
    return Queue(f"tokenmill.m.{lane}", connection=queues.redis, serializer=JSONSerializer)


def rq_job(queues: Queues, job_id: str) -> Job:
    return Job.fetch(job_id, connection=queues.redis, serializer=JSONSerializer)


def test_registries_follow_a_job_from_queued_to_its_result(queues: Queues) -> None:
    queue, worker = rq_queue(queues, "small"), queues.worker()
    good, bad = queues.client.submit_many([small(), small()])
    assert [(job.id, job.func_name, job.get_status()) for job in queue.jobs] == [
        (job, "tokenmill.small_job", "queued") for job in (good, bad)
    ]
    first, second = worker.take_small()
    assert set(queue.started_job_registry.get_job_ids()) == {good, bad}
    worker.complete({first.lease: b"ids", second.lease: InputError("Bad input.")})
    assert (queue.finished_job_registry.get_job_ids(), queue.failed_job_registry.get_job_ids()) == ([good], [bad])
    results = [rq_job(queues, job).latest_result() for job in (good, bad)]
    assert [(result.type, result.exc_string) for result in results if result] == [
        (Result.Type.SUCCESSFUL, None),
        (Result.Type.FAILED, "Bad input."),
    ]


def test_rq_info_shows_queues_and_workers_and_does_not_fail_a_lapsed_task(queues: Queues) -> None:
    job, worker = queues.plan(10), queues.worker()
    step = take(queues.worker(lease=0))
    worker.heartbeat({}, INFO, done=3, failed=0)
    command = [sys.executable, "-m", "rq.cli", "info", "--raw", "--url", queues.url]
    shown = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert f"queue tokenmill.m.steps {records.WINDOW}, 1 executing, 1 finished, 0 failed" in shown
    assert "idle tokenmill.m.small, tokenmill.m.steps. jobs: 3 finished" in shown
    assert (rq_job(queues, step.lease.task).get_status(), rq_job(queues, step.lease.task).args) == ("started", [job])
    worker.dismiss("w")
    assert Worker.count(queues.redis) == 0


def test_a_job_queued_by_rq_is_taken(queues: Queues) -> None:
    job, worker = (
        rq_queue(queues, "small").enqueue("tokenmill.small_job", jobs.encode(small()).decode()),
        queues.worker(),
    )
    [task] = worker.take_small()
    assert jobs.decode(task.payload()) == small()
    worker.complete({task.lease: b"ids"})
    assert queues.client.result(job.id, 0) == b"ids"


def test_rq_can_requeue_and_cancel_a_small_job(queues: Queues) -> None:
    job, worker = queues.client.submit(small()), queues.worker()
    worker.complete({worker.take_small()[0].lease: InputError("Bad input.")})
    rq_queue(queues, "small").failed_job_registry.requeue(job)
    assert queues.client.wait([job], 0) == set()
    rq_job(queues, job).cancel()
    with pytest.raises(JobCancelledError):
        queues.client.result(job, 0)


def test_the_reconciler_refills_a_queue_that_rq_emptied(queues: Queues) -> None:
    job, worker = queues.plan(6), queues.worker()
    rq_queue(queues, "steps").empty()
    worker.reconcile()
    while (step := take(worker)).stage != "finish":
        worker.complete_shard(step.lease, SHARD)
    assert queues.client.status(job).shards_done == 6


def test_a_compressed_call_is_not_unpacked_past_the_limit() -> None:
    call = zlib.compress(records.write_call(b"x" * 5000))
    assert records.read_call(call, 6000) == b"x" * 5000
    with pytest.raises(JobError, match="not a task"):
        records.read_call(call, 4000)
