"""What the daemon repairs, and whom it blames. With one attempt, a task that is blamed fails its job."""

from types import SimpleNamespace

import pytest
from rq import Queue

from tests.support.redis import RedisServer
from tests.support.tasks import MODEL, SHARD, Queues, small
from tokenmill.queue.records import WINDOW
from tokenmill_worker.run.fleet import reconciler as module


@pytest.mark.parametrize("lapses", [True, False])
def test_a_small_job_is_blamed_before_the_task_that_it_interrupted(queues: Queues, lapses: bool) -> None:
    reconciler, dataset, job = queues.reconciler(attempts=1), queues.plan(2), queues.client.submit(small())
    queues.worker("alive")
    assert queues.worker("gone").take()
    interrupted, untouched = queues.take("gone"), queues.take("alive")
    if lapses:
        queues.worker("gone", lease=0)
        reconciler.reconcile()
    else:
        reconciler.release(MODEL, "gone", "crashed")
    assert [queues.client.status(one).state for one in (dataset, job)] == ["running", "failed"]
    assert (untouched.report(SHARD), interrupted.report(SHARD)) == (True, False)
    assert queues.take("alive").id == interrupted.id


def test_a_task_that_needs_no_model_moves_when_no_daemon_of_its_workers_model_is_left(queues: Queues) -> None:
    queues.plan(1, needs="nothing")
    queues.worker("gone", lease=0)
    lost = queues.take("gone")
    queues.redis.hset(f"tokenmill:reconciler:{MODEL}", "daemon", "one that is gone too")
    queues.reconciler().reconcile()
    assert queues.take().id == lost.id


def test_after_an_outage_workers_get_time_to_renew(
    queues: Queues, redis_server: RedisServer, monkeypatch: pytest.MonkeyPatch
) -> None:
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=lambda: clock.now))
    reconciler = queues.reconciler(attempts=1, lease=10)
    redis_server.kill()
    clock.now += 10
    reconciler.reconcile()
    assert not reconciler.redis_is_up
    redis_server.start()
    reconciler.reconcile()
    job = queues.plan(1)
    queues.worker(lease=0)
    queues.take()
    reconciler.reconcile()
    assert queues.client.status(job).state == "running"
    clock.now += 10
    reconciler.reconcile()
    error = str(queues.client.status(job).error)
    assert "its worker stopped answering" in error
    assert f"runs out of memory. See the daemon's log, then run `tokenmill retry {job}`" in error


def test_one_daemon_reconciles_a_model_until_it_stops(queues: Queues) -> None:
    first, second = queues.reconciler(), queues.reconciler()
    for reconciler, stops in [(first, False), (second, True)]:
        queues.plan(1, f"/{stops}")
        queues.worker(lease=0)
        lost = queues.take()
        second.reconcile()
        assert (queues.pop(), second.backlogs[MODEL]) == (None, 2)
        if stops:
            assert 0 < queues.redis.ttl(f"tokenmill:reconciler:{MODEL}") <= 3 * 600
            queues.redis.delete(f"tokenmill:reconciler:{MODEL}")
        reconciler.reconcile()
        assert queues.drain() == [lost.index, "advance"]


@pytest.mark.parametrize("loss", ["rq empty", "popped and never started"])
def test_a_task_that_vanished_is_queued_again_without_blame(queues: Queues, loss: str) -> None:
    reconciler, job = queues.reconciler(attempts=1), queues.plan(6)
    for _ in range(WINDOW):
        Queue("tokenmill.m.steps", queues.redis).empty() if loss == "rq empty" else queues.pop()
    reconciler.reconcile()
    assert queues.pop() is None
    reconciler.reconcile()
    assert sorted(queues.drain()) == [*"012345", "advance"]
    assert queues.client.status(job).state == "done"


def test_a_phase_ends_though_its_last_worker_died_before_it_said_so(queues: Queues) -> None:
    queues.plan(1)
    queues.take().count(SHARD)
    queues.reconciler()
    assert queues.drain() == ["advance"]


def test_a_job_whose_record_was_removed_leaves_the_backlog(queues: Queues) -> None:
    queues.redis.delete(f"tokenmill:job:{queues.plan(9)}")
    queues.reconciler()
    assert (queues.backlog(), queues.pop().start()) == (0, False)
