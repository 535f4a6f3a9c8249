"""The loop of one local worker process."""

import select
import socket
import time
from contextlib import suppress

import msgspec

from tokenmill import jobs
from tokenmill.errors import JobCancelledError, TokenmillError
from tokenmill_worker.run.local.messages import (
    Answers,
    Channel,
    Expect,
    Failure,
    Finished,
    Planned,
    Progress,
    Request,
    ShardDone,
    SmallBatch,
    Step,
    StepOutcome,
)
from tokenmill_worker.run.runner import Runner
from tokenmill_worker.steps import Counts, as_job_error

PROGRESS_SECONDS = 0.1


class _Stopped(BaseException):
    """Not an `Exception`, so that no task mistakes it for a fault of its own."""


class Worker:
    def __init__(self, connection: socket.socket, model: str | None) -> None:
        self._channel = Channel[Request](connection, msgspec.msgpack.Decoder(Request))
        self._runner = Runner(model)
        self._poller = select.poll()
        self._poller.register(connection, select.POLLIN)
        self._reported = time.monotonic()

    def run(self, *, warm: bool) -> None:
        """Serve until the dispatcher hangs up. A worker that is started ahead of its work loads its model at once."""
        if warm:
            # The first task meets the same error, and reports it.
            with suppress(TokenmillError):
                if model := self._runner.tokenizer:
                    model.engine()
        with suppress(ConnectionError):
            while True:
                request = self._channel.receive()
                if isinstance(request, SmallBatch):
                    self._answer(request)
                elif isinstance(request, Step):
                    self._channel.send(self._run_step(request))

    def _answer(self, batch: SmallBatch) -> None:
        decoded: list[jobs.SmallSpec | TokenmillError] = []
        for payload in batch.payloads:
            try:
                spec = jobs.decode(payload)
                assert isinstance(spec, jobs.SmallSpec)
                decoded.append(spec)
            except TokenmillError as error:
                decoded.append(error)
        results = iter(self._runner.run_small([spec for spec in decoded if not isinstance(spec, TokenmillError)]))
        outcomes = (spec if isinstance(spec, TokenmillError) else next(results) for spec in decoded)
        self._channel.send(Answers([Failure.of(one) if isinstance(one, TokenmillError) else one for one in outcomes]))

    def _run_step(self, step: Step) -> StepOutcome:
        try:
            spec = jobs.decode(step.payload)
            assert isinstance(spec, jobs.LongSpec)
            if step.stage == "begin":
                return Planned(self._runner.begin(spec, self._tick, lambda shards: self._channel.send(Expect(shards))))
            if step.stage == "shard":
                return ShardDone(self._runner.run_shard(spec, step.state, step.index, self._tick))
            return Finished(msgspec.json.encode(self._runner.finish(spec, step.state, self._tick)))
        except _Stopped:
            return Failure.of(JobCancelledError())
        except Exception as error:
            return Failure.of(as_job_error(error))

    def _tick(self, counts: Counts) -> None:
        try:
            if time.monotonic() - self._reported >= PROGRESS_SECONDS:
                self._reported = time.monotonic()
                self._channel.send(Progress(counts))
            if not self._poller.poll(0):
                return
            request = self._channel.receive()
            if isinstance(request, SmallBatch):
                return self._answer(request)
        except ConnectionError:
            pass
        raise _Stopped
