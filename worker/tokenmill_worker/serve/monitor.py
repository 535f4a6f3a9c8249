"""The fleet's status, health checks and Prometheus metrics."""

import time
from functools import cache
from typing import Literal, get_args

from msgspec.structs import asdict
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, Gauge, Histogram, generate_latest
from starlette.responses import Response

from tokenmill import __version__
from tokenmill.errors import QueueError
from tokenmill.status import FleetStatus, State
from tokenmill_worker.serve.endpoint import Endpoint, Fields
from tokenmill_worker.serve.service import Service

_REGISTRY = CollectorRegistry()
_REQUESTS = Histogram("tokenmill_http_request_seconds", "Time to answer.", ["route", "code"], registry=_REGISTRY)
requests = cache(_REQUESTS.labels)


class ServerStatus(FleetStatus, frozen=True, kw_only=True):
    version: str
    local: bool
    default_model: str | None
    started: float
    time: float


class Health(Fields, frozen=True):
    status: Literal["ok"]


async def status(service: Service) -> ServerStatus:
    """List the models, workers, queues and long jobs.

    Times are seconds since the epoch.
    """
    return ServerStatus(
        **asdict(await service.status()),
        version=__version__,
        local=service.client.is_local,
        default_model=service.default,
        started=service.started,
        time=time.time(),
    )


async def alive(service: Service) -> Health:
    """Check that the server answers."""
    return Health("ok")


async def ready(service: Service) -> Health:
    """Check that the server can queue jobs.

    The status is 503 while Redis is away. A fleet with no worker is ready, since a request is what scales it from zero.
    """
    try:
        await service.check_queue()
    except QueueError:
        # Anyone may ask, so the reply does not say where Redis is.
        raise QueueError("Redis cannot be reached. /api/status says why.") from None
    return Health("ok")


async def metrics(service: Service) -> Response:
    """Get metrics in Prometheus's format."""
    now = CollectorRegistry()
    up = Gauge("tokenmill_fleet_up", "1 if the fleet's status can be read.", registry=now)
    try:
        _measure(await service.status(), now)
        up.set(1)
    except QueueError:
        up.set(0)
    return Response(generate_latest(_REGISTRY) + generate_latest(now), media_type=CONTENT_TYPE_LATEST)


def _measure(fleet: FleetStatus, registry: CollectorRegistry) -> None:
    workers = Gauge("tokenmill_fleet_workers", "Live workers.", ["model"], registry=registry)
    small = Gauge("tokenmill_fleet_small_jobs", "Small jobs that wait.", ["model"], registry=registry)
    tasks = Gauge("tokenmill_fleet_tasks", "Unfinished tasks of long jobs.", ["model"], registry=registry)
    jobs = Gauge("tokenmill_fleet_jobs", "Long jobs that are active or ended lately.", ["state"], registry=registry)
    weights = Gauge("tokenmill_fleet_weights_backlog", "Unfinished work for weights.", ["model"], registry=registry)
    speed = Gauge("tokenmill_fleet_tokens_per_second", "Through the weights.", ["model"], registry=registry)
    memory = Gauge("tokenmill_fleet_gpu_memory_used_bytes", "Of GPUs with layers.", ["host", "gpu"], registry=registry)
    for worker in fleet.workers:
        if worker.runs_weights:
            speed.labels(worker.model).inc(worker.tokens_per_second)
        if worker.gpu_memory:
            memory.labels(worker.host, worker.gpu).set(worker.gpu_memory[0])
    for queue in fleet.queues:
        # Daemons give work without a model the same label.
        model = queue.model or "_files"
        workers.labels(model).set(sum(worker.model == queue.model for worker in fleet.workers))
        small.labels(model).set(queue.small)
        tasks.labels(model).set(queue.tasks)
        weights.labels(model).set(queue.weights)
    for state in get_args(State):
        jobs.labels(state).set(sum(job.state == state for job in fleet.jobs))


PROBES = [Endpoint("GET", "/healthz", alive), Endpoint("GET", "/readyz", ready), Endpoint("GET", "/health", ready)]
ENDPOINTS = [Endpoint("GET", "/api/status", status), Endpoint("GET", "/metrics", metrics), *PROBES]
