"""Many small requests to storage, which over a network must not wait for each other."""

from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import TypeVar

from tokenmill import storage

Item = TypeVar("Item")
Result = TypeVar("Result")


def map_in_threads(
    function: Callable[[Item], Result], items: Iterable[Item], folder: str, tick: Callable[[], None]
) -> Iterator[Result]:
    """Like `map`, with many calls at once if `folder` is remote, and a tick now and then."""
    items = iter(items)
    while chunk := list(islice(items, 256)):
        tick()
        if storage.is_remote(folder):
            from concurrent.futures import ThreadPoolExecutor

            with ThreadPoolExecutor(16) as pool:
                results = list(pool.map(function, chunk))
            yield from results
        else:
            yield from map(function, chunk)
