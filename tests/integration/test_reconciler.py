"""Whom the daemon blames when a worker is gone. With one attempt, a task that is blamed fails its job."""

from types import SimpleNamespace

import pytest

from tests.support.redis import RedisServer
from tests.support.tasks import MODEL, Queues, small, take
from tokenmill_worker.run.fleet import reconciler as module
from tokenmill_worker.run.fleet.reconciler import Reconciler
from tokenmill_worker.run.fleet.settings import Settings

LEASE = 10


@pytest.fixture
def clock(monkeypatch: pytest.MonkeyPatch) -> SimpleNamespace:
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=lambda: clock.now))
    return clock


@pytest.fixture
def reconciler(queues: Queues, clock: SimpleNamespace) -> Reconciler:
    times = {"lease": LEASE, "reconcile": 1, "stall": 1, "backoff": 1, "grace": 1}
    return Reconciler(Settings(redis=queues.url, roots=[], attempts=1, log_format="text", **times), [MODEL])


@pytest.mark.parametrize("lapses", [True, False])
def test_a_small_job_is_blamed_before_the_shard_that_it_interrupted(
    queues: Queues, reconciler: Reconciler, clock: SimpleNamespace, lapses: bool
) -> None:
    dataset, job = queues.plan(2), queues.client.submit(small())
    gone, alive = queues.worker("gone", lease=0 if lapses else 600), queues.worker("alive")
    interrupted, untouched = take(gone), take(alive)
    gone.take_small()
    if lapses:
        clock.now += LEASE
        reconciler.reconcile()
    else:
        reconciler.bury(MODEL, "gone", "crashed")
    assert [queues.client.status(one).state for one in (dataset, job)] == ["running", "failed"]
    assert list(alive.leases()) == [untouched.lease]
    assert take(alive).stage == interrupted.stage


def test_after_an_outage_workers_get_time_to_renew(
    queues: Queues, redis_server: RedisServer, reconciler: Reconciler, clock: SimpleNamespace
) -> None:
    redis_server.kill()
    clock.now += LEASE
    reconciler.reconcile()
    assert not reconciler.redis_is_up
    redis_server.start()
    reconciler.reconcile()
    job = queues.plan(1)
    take(queues.worker(lease=0))
    reconciler.reconcile()
    assert queues.client.status(job).state == "running"
    clock.now += LEASE
    reconciler.reconcile()
    assert "its worker stopped answering" in str(queues.client.status(job).error)
