"""RQ's own classes see our small jobs as ordinary ones. test_fleet_in_rq.py has the workers and their tasks."""

import zlib

import pytest
from rq import Queue
from rq.job import Job
from rq.results import Result
from rq.serializers import JSONSerializer

from tests.support.tasks import Queues, small
from tokenmill import jobs
from tokenmill.errors import InputError, JobCancelledError
from tokenmill.queue import records


def rq_queue(queues: Queues) -> Queue:
    return Queue("tokenmill.m.small", connection=queues.redis, serializer=JSONSerializer)


def rq_job(queues: Queues, job_id: str) -> Job:
    return Job.fetch(job_id, connection=queues.redis, serializer=JSONSerializer)


def test_registries_follow_a_job_from_queued_to_its_result(queues: Queues) -> None:
    queue, worker = rq_queue(queues), queues.worker()
    good, bad = queues.client.submit_many([small(), small()])
    assert [(job.id, job.func_name, job.get_status()) for job in queue.jobs] == [
        (job, "tokenmill.small_job", "queued") for job in (good, bad)
    ]
    worker.take()
    assert set(queue.started_job_registry.get_job_ids()) == {good, bad}
    worker.finish({good: b"ids", bad: InputError("Bad input.")})
    assert (queue.finished_job_registry.get_job_ids(), queue.failed_job_registry.get_job_ids()) == ([good], [bad])
    results = [rq_job(queues, job).latest_result() for job in (good, bad)]
    assert [(result.type, result.exc_string) for result in results if result] == [
        (Result.Type.SUCCESSFUL, None),
        (Result.Type.FAILED, "Bad input."),
    ]


def test_a_job_queued_by_rq_is_taken(queues: Queues) -> None:
    job, worker = rq_queue(queues).enqueue("tokenmill.small_job", jobs.encode(small()).decode()), queues.worker()
    assert worker.wait(120)
    assert worker.take() == {job.id: jobs.encode(small())}
    worker.finish({job.id: b"ids"})
    assert queues.client.result(job.id, 0) == b"ids"


@pytest.mark.parametrize("running", [False, True])
def test_rq_can_requeue_and_cancel_a_small_job(queues: Queues, running: bool) -> None:
    job, worker = queues.client.submit(small()), queues.worker()
    worker.finish(dict.fromkeys(worker.take(), InputError("Bad input.")))
    rq_queue(queues).failed_job_registry.requeue(job)
    assert queues.client.wait([job], 0) == set()
    held = worker.take() if running else {}
    rq_job(queues, job).cancel()
    worker.finish(dict.fromkeys(held, b"late"))
    with pytest.raises(JobCancelledError):
        queues.client.result(job, 0)
    assert queues.backlog() == 0


def test_a_compressed_call_is_not_unpacked_past_the_limit() -> None:
    call = zlib.compress(records.write_call(b"x" * 5000))
    assert records.read_call(call, 6000) == b"x" * 5000
    assert "not a task" in str(records.read_call(call, 4000))
