"""Reads batches on a thread while the caller works on earlier ones."""

from collections import deque
from collections.abc import Generator
from concurrent.futures import ThreadPoolExecutor

from tokenmill_worker.readers.records import BATCH_SIZE, Records

# A Parquet page is decompressed at once, and often holds several batches.
DEPTH = 8


def read_ahead(batches: Generator[Records, None, None]) -> Generator[Records, None, None]:
    """The same batches, and then any error."""
    read = used = 0

    def take() -> list[Records] | None:
        """None at the end. Nothing while enough is waiting, since one record may be huge."""
        nonlocal read
        if read - used >= DEPTH * BATCH_SIZE:
            return []
        if (batch := next(batches, None)) is None:
            return None
        read += batch.size
        return [batch]

    thread = ThreadPoolExecutor(1)
    try:
        coming = deque(thread.submit(take) for _ in range(DEPTH))
        while (taken := coming.popleft().result()) is not None:
            for batch in taken:
                yield batch
                used += batch.size
            coming.append(thread.submit(take))
    finally:
        thread.shutdown(cancel_futures=True)
        batches.close()
