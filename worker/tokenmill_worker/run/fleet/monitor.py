"""A daemon's health checks and Prometheus metrics."""

import time
from collections.abc import Iterator, Mapping, Sequence
from http import HTTPStatus
from itertools import accumulate

from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, Counter, Gauge, generate_latest
from prometheus_client.core import CounterMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from tokenmill.queue.records import NO_MODEL
from tokenmill_worker.run.fleet.latency import BOUNDS, SmallJobTotals
from tokenmill_worker.run.fleet.settings import Role, WorkerReport

# A round of reconciling that Redis's timeouts cannot explain means that the daemon hangs.
_LONGEST_ROUND = 120.0
_OUTCOMES = ("done", "failed", "retried")
_SHARD_COUNTERS = {"size": "input_bytes", "documents": "documents", "tokens": "tokens", "rejected": "rejected_records"}


class _SmallJobs(Collector):
    """Prometheus's own `Histogram` takes only single observations, and workers send buckets."""

    def __init__(self) -> None:
        self.totals: dict[str, SmallJobTotals] = {}

    def collect(self) -> Iterator[Metric]:
        jobs = CounterMetricFamily("tokenmill_small_jobs", "Small jobs run.", labels=["model", "outcome"])
        latency = HistogramMetricFamily("tokenmill_small_job_seconds", "From queued to done.", labels=["model"])
        for model, totals in self.totals.items():
            for outcome, count in totals.outcomes.items():
                jobs.add_metric([model, outcome], count)
            buckets = zip([*map(str, BOUNDS), "+Inf"], accumulate(totals.buckets), strict=True)
            latency.add_metric([model], list(buckets), totals.seconds)
        yield from (jobs, latency)


class Monitor:
    def __init__(self, roles: Sequence[Role], *, reconcile: float) -> None:
        self.stopping = False
        self._ready = dict.fromkeys((role.model for role in roles), 0)
        self._redis_is_up = True
        self._longest_pause = reconcile + _LONGEST_ROUND
        self._reconciled_at = time.monotonic()

        registry = self._registry = CollectorRegistry()
        self._workers = Gauge("tokenmill_workers", "Workers that are ready.", ["model"], registry=registry)
        self._backlog = Gauge("tokenmill_backlog", "Unfinished tasks in the whole fleet.", ["model"], registry=registry)
        self._restarts = Counter("tokenmill_worker_restarts", "Workers replaced.", ["model"], registry=registry)
        self._tasks = Counter("tokenmill_tasks", "Tasks run.", ["model", "outcome"], registry=registry)
        self._shard_counters = {
            field: Counter(f"tokenmill_{name}", "Summed over finished shards.", ["model"], registry=registry)
            for field, name in _SHARD_COUNTERS.items()
        }
        self._shard_counters["weights_tokens"] = Counter(
            "tokenmill_weights_tokens", "Tokens that went through the weights.", ["model"], registry=registry
        )
        self._speed = Gauge("tokenmill_weights_tokens_per_second", "Over 30 seconds.", ["model"], registry=registry)
        self._gpu_memory = [
            Gauge(f"tokenmill_gpu_memory_{name}_bytes", "Of each GPU that holds layers.", ["gpu"], registry=registry)
            for name in ("used", "total")
        ]
        self._small_jobs = _SmallJobs()
        registry.register(self._small_jobs)
        Gauge("tokenmill_redis_up", "1 if Redis answers.", registry=registry).set_function(lambda: self._redis_is_up)
        for model in self._ready:
            self._restarts.labels(model)
            self.reported(model, None, None)

    def reported(self, model: str, before: WorkerReport | None, after: WorkerReport | None) -> None:
        """A worker has no report before it is ready, or after it has ended."""
        self._ready[model] += (after is not None) - (before is not None)
        self._workers.labels(model).set(self._ready[model])
        speeds = [report.tokens_per_second if report else 0 for report in (before, after)]
        self._speed.labels(model).inc(speeds[1] - speeds[0])
        if after and after.gpu_memory:
            for gauge, size in zip(self._gpu_memory, after.gpu_memory, strict=True):
                gauge.labels(after.gpu).set(size)
        counters = {field: counter.labels(model) for field, counter in self._shard_counters.items()}
        counters |= {outcome: self._tasks.labels(model, outcome) for outcome in _OUTCOMES}
        for field, total in after.tally.items() if after else ():
            counters[field].inc(total - (before.tally.get(field, 0) if before else 0))
        for name, totals in after.small_jobs.items() if after else ():
            earlier = before.small_jobs[name] if before else SmallJobTotals()
            self._small_jobs.totals.setdefault(name, SmallJobTotals()).add_change(earlier, totals)

    def restarted(self, model: str) -> None:
        self._restarts.labels(model).inc()

    def reconciled(self, backlogs: Mapping[str, int], *, redis_is_up: bool) -> None:
        self._reconciled_at = time.monotonic()
        self._redis_is_up = redis_is_up
        for model, backlog in backlogs.items():
            self._backlog.labels(model).set(backlog)

    def _why_unhealthy(self) -> str | None:
        return "the daemon hangs" if time.monotonic() - self._reconciled_at > self._longest_pause else None

    def _why_not_ready(self) -> str | None:
        if self.stopping:
            return "stopping"
        if not self._redis_is_up:
            return "Redis cannot be reached"
        unserved = (model for model, ready in self._ready.items() if not ready and model != NO_MODEL)
        return next((f"no worker is ready for {model}" for model in unserved), None)

    def answer(self, path: str) -> tuple[HTTPStatus, str, bytes]:
        if path == "/metrics":
            return HTTPStatus.OK, CONTENT_TYPE_LATEST, generate_latest(self._registry)
        checks = {"/healthz": self._why_unhealthy, "/readyz": self._why_not_ready}
        if path not in checks:
            return HTTPStatus.NOT_FOUND, "text/plain", b"Try /healthz, /readyz or /metrics.\n"
        problem = checks[path]()
        return (
            HTTPStatus.SERVICE_UNAVAILABLE if problem else HTTPStatus.OK,
            "text/plain",
            f"{problem or 'ok'}\n".encode(),
        )
