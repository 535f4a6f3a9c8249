"""Which of the waiting small jobs a local worker gets together. `queue/small.py` does the same on a fleet."""

from collections import deque
from itertools import islice

from tokenmill import limits
from tokenmill_worker.run.local.job import ModelKey, Ticket


def take_batch(queue: deque[Ticket], key: ModelKey) -> list[Ticket]:
    batch = [queue.popleft()]
    if _runs_alone(batch[0]):
        return batch
    size = batch[0].size
    while queue and len(batch) < limits.BATCH_JOBS and size < _batch_size(key) and not _runs_alone(queue[0]):
        ticket = queue.popleft()
        if not ticket.job.ended:
            batch.append(ticket)
            size += ticket.size
    return batch


def take_ahead(queue: deque[Ticket], paused: list[Ticket]) -> list[Ticket]:
    """A batch of the jobs that may interrupt the paused ones. Those that were tried before may have killed a worker."""
    max_size = max(ticket.size for ticket in paused) / limits.WEIGHTS_CUT_IN_RATIO
    batch: list[Ticket] = []
    size = 0
    for ticket in list(islice(queue, limits.CUT_IN_LOOK_AHEAD)):
        if len(batch) == limits.BATCH_JOBS or size >= limits.WEIGHTS_BATCH_SIZE:
            break
        if ticket.size <= max_size and not (ticket.attempts or ticket.job.ended):
            queue.remove(ticket)
            batch.append(ticket)
            size += ticket.size
    return batch


def holds_a_full_batch(queue: deque[Ticket], key: ModelKey) -> bool:
    return len(queue) >= limits.BATCH_JOBS or sum(ticket.size for ticket in queue) >= _batch_size(key)


def _runs_alone(ticket: Ticket) -> bool:
    return ticket.attempts > 0 or (ticket.job.key.weights and ticket.size > limits.WEIGHTS_SHARED_SIZE)


def _batch_size(key: ModelKey) -> int:
    return limits.WEIGHTS_BATCH_SIZE if key.weights else limits.BATCH_SIZE
