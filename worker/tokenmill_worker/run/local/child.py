"""A local worker process. It ends when its dispatcher hangs up."""

import os
import socket
import threading
from contextlib import suppress
from queue import SimpleQueue

from tokenmill.errors import JobCancelledError, TokenmillError, flatten
from tokenmill_worker.run.channel import Channel, Message
from tokenmill_worker.run.local import messages
from tokenmill_worker.run.local.messages import Failed, Resume, Run, SmallBatch, Stop
from tokenmill_worker.run.phases import Task
from tokenmill_worker.run.worker import Worker, start_thread
from tokenmill_worker.steps import Counts


class LocalWorker:
    """One thread reads the dispatcher's requests and runs the small jobs among them. The main thread runs tasks."""

    def __init__(self, connection: socket.socket, model: str | None, gpu_layers: int) -> None:
        self._channel = Channel(connection, messages.Request)
        self._worker = Worker(model, gpu_layers=gpu_layers)
        self._tasks: SimpleQueue[tuple[Task, threading.Event]] = SimpleQueue()
        self._stop_task = threading.Event()

    def run(self, *, warm: bool) -> None:
        """A `warm` worker is started ahead of its work, and loads its model at once."""
        worker = self._worker
        start_thread(lambda: worker.send_heartbeats(self._channel))
        start_thread(self._serve_small_jobs)
        if warm:
            # The first task meets the same error, and reports it.
            with worker.busy(), suppress(TokenmillError):
                if worker.tokenizer:
                    worker.tokenizer.engine()
        while True:
            task, stop = self._tasks.get()
            outcome = worker.run_task(task, stop.is_set, lambda count: self._send(messages.Expect(count)))
            if isinstance(outcome, TokenmillError):
                self._send(Failed(*flatten(outcome)))
            else:
                self._send(messages.TaskDone(outcome) if isinstance(outcome, Counts) else messages.Advanced(outcome))

    def _serve_small_jobs(self) -> None:
        while True:
            request = self._receive()
            assert isinstance(request, SmallBatch)
            with self._worker.cutting_in():
                answers = self._answer(request)
            self._send(answers)

    def _answer(self, batch: SmallBatch) -> messages.Answers:
        self._worker.threads = batch.threads
        results = self._worker.run_small(batch.payloads, self._pause)
        return messages.Answers([one if isinstance(one, bytes) else Failed(*flatten(one)) for one in results])

    def _pause(self) -> bool:
        self._send(messages.Paused())
        request = self._receive()
        if isinstance(request, SmallBatch):
            self._send(self._answer(request))
            return True
        if request.cancelled:
            raise JobCancelledError("The job was stopped.")
        return False

    def _receive(self) -> SmallBatch | Resume:
        """The next request about small jobs. Those about tasks are passed on meanwhile."""
        while True:
            try:
                request: messages.Request = self._channel.receive()
            except ConnectionError:
                os._exit(0)
            if isinstance(request, Run):
                self._worker.threads, self._stop_task = request.threads, threading.Event()
                self._tasks.put((request.task, self._stop_task))
            elif isinstance(request, Stop):
                self._stop_task.set()
            else:
                return request

    def _send(self, message: Message) -> None:
        try:
            self._channel.send(message)
        except ConnectionError:
            os._exit(0)
