"""Waiting for a job, with a progress bar on a terminal and a plain line now and then elsewhere."""

import argparse
import os
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TypeVar

from tokenmill.cli import options
from tokenmill.cli.terminal import escape, format_duration, format_size, note, print_json
from tokenmill.errors import TO_RESUME, JobTimeoutError, TokenmillError

if TYPE_CHECKING:
    from tokenmill.client import Job
    from tokenmill.jobs import LongSpec, SmallSpec
    from tokenmill.status import JobStatus

Result = TypeVar("Result")

REDRAW_SECONDS = 0.25
LINE_SECONDS = 10
STOP_TIMEOUT = 2
BAR_WIDTH = 20


def run_job(args: argparse.Namespace, spec: "LongSpec", *, resume: str = TO_RESUME) -> dict[str, Any] | None:
    """Submit a long job and follow it. With `--detach`, print its id and return None."""
    detach = getattr(args, "detach", False)
    if detach:
        options.require_redis(args, "--detach")
    with options.connect(args) as client:
        job: Job[dict[str, Any]] = client.submit(spec)
        if not detach:
            return follow(job, resume=resume)
        if getattr(args, "json", False):
            print_json({"job": job.id})
        else:
            print(job.id)
            note(f"Queued. Follow it with `tokenmill status {job.id} --wait`.")
        return None


def ask(args: argparse.Namespace, spec: "SmallSpec") -> Any:
    """The result of a small job, which leaves nothing behind."""
    with options.connect(args) as client:
        job = client.submit(spec)
        try:
            return watch(job)
        finally:
            _try_with_timeout(job.forget)


def follow(job: "Job[Result]", *, resume: str = TO_RESUME) -> Result:
    """The job's result. Ctrl-C cancels the job and says `resume`."""
    try:
        return watch(job)
    except KeyboardInterrupt:
        if _try_with_timeout(job.cancel):
            note(f"Stopped. {resume}".rstrip())
        else:
            note(f"Redis did not answer, so the job may go on. `tokenmill cancel {job.id}` stops it. {resume}".rstrip())
        raise


def watch(job: "Job[Result]") -> Result:
    """The job's result. The wait itself is the timer, so the end of a job is seen at once."""
    display = _Display()
    try:
        while True:
            try:
                return job.result(REDRAW_SECONDS)
            except JobTimeoutError:
                display.show(job.status())
    finally:
        display.clear()


def _try_with_timeout(request: Callable[[], None]) -> bool:
    """Whether it succeeded at once. Someone who pressed Ctrl-C should not wait for a Redis that hangs."""
    done = threading.Event()

    def attempt() -> None:
        with suppress(TokenmillError):
            request()
            done.set()

    thread = threading.Thread(target=attempt, daemon=True)
    thread.start()
    thread.join(STOP_TIMEOUT)
    return done.is_set()


def describe(status: "JobStatus", rate: float = 0) -> str:
    """How far a job has come, the most useful facts first. `rate` is in bytes a second."""
    if status.phase is None:
        return status.state if status.ended or status.state == "queued" else "planning"
    facts = [status.phase, f"{_share(status):4.0%}"]
    if status.size_total:
        facts.append(f"{format_size(status.size_done)} of {format_size(status.size_total)}")
    if status.shards_done == status.shards_total and not status.ended:
        facts.append("finishing")
    elif rate > 0 and status.size_total:
        left = max(status.size_total - status.size_done, 0) / rate
        tokens = rate * status.tokens / max(status.size_done, 1)
        speed = f"{tokens:,.0f} tokens" if status.phase in ("score", "embed") else format_size(rate)
        facts += [f"{speed}/s", f"{format_duration(left)} left"]
    if status.rejected:
        facts.append(f"{status.rejected:,} rejected")
    if status.tokens:
        facts.append(f"{status.tokens:,} tokens")
    unit = "shards" if status.phase == "tokenize" else "tasks"
    return "  ".join([*facts, f"{status.shards_done:,}/{status.shards_total:,} {unit}"])


def _share(status: "JobStatus") -> float:
    if status.size_total:
        return min(status.size_done / status.size_total, 1)
    return status.shards_done / status.shards_total if status.shards_total else float(status.phase is not None)


class _Display:
    def __init__(self) -> None:
        self._is_terminal = sys.stderr.isatty() and os.environ.get("TERM") != "dumb"
        self._bar: Any = None
        self._waiting: str | None = None
        self._next_line = time.monotonic() + 2
        # (time, bytes done) of the last half minute of this phase, by this machine's clock.
        self._phase: str | None = None
        self._samples: list[tuple[float, int]] = []

    def show(self, status: "JobStatus") -> None:
        from tokenmill.jobs import SMALL_KINDS

        if status.waiting and status.waiting != self._waiting:
            self.clear()
            note(f"Job {status.id}: {status.waiting}")
        self._waiting = status.waiting
        if status.kind in SMALL_KINDS or status.state == "queued":
            return
        line = describe(status, self._rate(status))
        if self._is_terminal:
            self._draw(_share(status), escape(line))
        elif time.monotonic() >= self._next_line:
            self._next_line = time.monotonic() + LINE_SECONDS
            note(line)

    def clear(self) -> None:
        if self._bar is not None:
            self._bar.close()
            self._bar = None

    def _draw(self, share: float, line: str) -> None:
        # A terminal that does not know its size gives 0.
        width = (os.get_terminal_size(sys.stderr.fileno()).columns or 80) - 1
        if self._bar is None:
            # Imported late, since a short job ends before its first bar.
            from tqdm import tqdm

            layout = f"[{{bar:{BAR_WIDTH}}}] {{desc}}"
            self._bar = tqdm(total=1, initial=share, desc=line, bar_format=layout, ncols=width, nrows=2, leave=False)
        self._bar.n, self._bar.ncols = share, width
        self._bar.set_description_str(line)

    def _rate(self, status: "JobStatus") -> float:
        if status.phase != self._phase:
            self._phase, self._samples = status.phase, []
        now = time.monotonic()
        self._samples = [sample for sample in self._samples if now - sample[0] < 30] + [(now, status.size_done)]
        then, size = self._samples[0]
        return (status.size_done - size) / (now - then) if now > then else 0
