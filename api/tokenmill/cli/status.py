"""`tokenmill status`."""

import argparse
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING

from tokenmill.cli import options
from tokenmill.cli.progress import describe, watch
from tokenmill.cli.terminal import format_duration, format_size, print_json, print_table
from tokenmill.errors import UsageError

if TYPE_CHECKING:
    from tokenmill.status import FleetStatus, JobStatus, WorkerInfo


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("job", metavar="JOB", nargs="?", help="a job's id (default: the whole fleet)")
    parser.add_argument("--wait", action="store_true", help="follow the job to its end, and exit 1 unless it is done")
    options.add_json(parser)
    options.add_redis(parser)


def run(args: argparse.Namespace) -> int:
    options.require_redis(args, "`tokenmill status`")
    if args.wait and args.job is None:
        raise UsageError("--wait needs a job's id.")
    with options.connect(args) as client:
        if args.job is None:
            (print_json if args.json else _print_fleet)(client.fleet())
            return 0
        job = client.job(args.job)
        if args.wait:
            watch(job)
        (print_json if args.json else _print_job)(job.status())
    return 0


def _print_job(job: "JobStatus") -> None:
    rows = {
        "job": job.id,
        "kind": job.kind,
        "model": job.model,
        "out": job.out,
        "overwrite": job.overwrite and "yes",
        "submitted": _moment(job.submitted),
        "state": job.state,
        "progress": job.phase and describe(job),
        "documents": job.documents and f"{job.documents:,}",
        "took": job.started and job.finished and format_duration(job.finished - job.started),
        "waiting": job.waiting,
        "error": job.error,
    }
    print_table((name, value) for name, value in rows.items() if value)


def _print_fleet(fleet: "FleetStatus") -> None:
    waiting = {queue.model: (queue.small, queue.tasks, queue.weights) for queue in fleet.queues}
    models = [
        (name or "(none)", sum(worker.model == name for worker in fleet.workers), *waiting.get(name, (0, 0, 0)))
        for name in dict.fromkeys([*fleet.models, *waiting])
    ]
    workers = [
        (one.host, one.pid, one.version, one.model, one.engine, one.gpu, _ranges(one.cores), one.task, one.note)
        for one in fleet.workers
    ]
    jobs = [
        (
            *(job.id, _moment(job.submitted), job.kind, job.model, job.out),
            *(job.state, job.phase and describe(job), job.error or job.waiting),
        )
        for job in fleet.jobs
    ]
    _print_section("MODEL,WORKERS,SMALL JOBS,TASKS,FOR WEIGHTS", models, "No model is known. Start `tokenmill worker`.")
    print()
    _print_section("HOST,PID,VERSION,MODEL,ENGINE,GPU,CORES,TASK,NOTE", workers, "No worker is running.")
    if running := [_weights_row(one) for one in fleet.workers if one.runs_weights]:
        print()
        _print_section("HOST,PID,MODEL,WEIGHTS,TOKENS/S,GPU LAYERS,GPU MEMORY", running, "")
    print()
    _print_section("JOB,SUBMITTED,KIND,MODEL,OUT,STATE,PROGRESS,NOTE", jobs, "No long job has run lately.")


def _weights_row(worker: "WorkerInfo") -> tuple[object, ...]:
    return (
        *(worker.host, worker.pid, worker.model, (worker.weights or "not mapped yet")[:16]),
        f"{worker.tokens_per_second:,}",
        "all" if worker.gpu_layers < 0 else worker.gpu_layers or None,
        worker.gpu_memory and " of ".join(map(format_size, worker.gpu_memory)),
    )


def _print_section(header: str, rows: Sequence[Sequence[object]], empty: str) -> None:
    if rows:
        print_table([header.split(","), *(["-" if cell in (None, "") else cell for cell in row] for row in rows)])
    else:
        print(empty)


def _moment(seconds: float | None) -> str | None:
    return None if seconds is None else time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(seconds))


def _ranges(cores: tuple[int, ...]) -> str:
    """(0, 1, 2, 8) is "0-2,8"."""
    starts = sorted(core for core in cores if core - 1 not in cores)
    ends = sorted(core for core in cores if core + 1 not in cores)
    return ",".join(str(start) if start == end else f"{start}-{end}" for start, end in zip(starts, ends, strict=True))
