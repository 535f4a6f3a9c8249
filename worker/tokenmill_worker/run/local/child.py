"""A local worker process. It ends when its dispatcher hangs up."""

import os
import socket
import threading
from contextlib import suppress
from queue import SimpleQueue

from tokenmill.errors import TokenmillError, flatten
from tokenmill_worker.run.channel import Channel
from tokenmill_worker.run.local.messages import Advanced, Answers, Expect, Failed, Request, Run, SmallBatch, TaskDone
from tokenmill_worker.run.phases import Task
from tokenmill_worker.run.worker import Worker, start_thread
from tokenmill_worker.steps import Counts


def main(connection: socket.socket, model: str | None, *, warm: bool, gpu_layers: int) -> None:
    """A `warm` worker is started ahead of its work, and loads its model at once."""
    channel, worker = Channel(connection, Request), Worker(model, gpu_layers=gpu_layers)
    tasks: SimpleQueue[tuple[Task, threading.Event]] = SimpleQueue()

    def listen() -> None:
        stop = threading.Event()
        with suppress(ConnectionError):
            while request := channel.receive():
                if isinstance(request, SmallBatch):
                    with worker.cutting_in():
                        worker.threads = request.threads
                        results = worker.run_small(request.payloads)
                    channel.send(Answers([one if isinstance(one, bytes) else Failed(*flatten(one)) for one in results]))
                elif isinstance(request, Run):
                    worker.threads = request.threads
                    tasks.put((request.task, stop := threading.Event()))
                else:
                    stop.set()
        os._exit(0)

    start_thread(lambda: worker.send_heartbeats(channel))
    start_thread(listen)
    if warm:
        # The first task meets the same error, and reports it.
        with worker.busy(), suppress(TokenmillError):
            if worker.tokenizer:
                worker.tokenizer.engine()
    with suppress(ConnectionError):
        while True:
            task, stop = tasks.get()
            outcome = worker.run_task(task, stop.is_set, lambda count: channel.send(Expect(count)))
            if isinstance(outcome, TokenmillError):
                channel.send(Failed(*flatten(outcome)))
            else:
                channel.send(TaskDone(outcome) if isinstance(outcome, Counts) else Advanced(outcome))
