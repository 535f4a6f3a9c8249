"""Finds the datasets under the roots, the nearest first, within limits of time and size."""

import os
import time
from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from itertools import islice

import anyio
from msgspec import Struct

from tokenmill import layout, storage
from tokenmill.errors import DatasetError, NotFoundError, TokenmillError
from tokenmill_worker.serve.endpoint import Endpoint, Fields
from tokenmill_worker.serve.service import Service, check_inside_roots

MAX_SECONDS = 3.0
MAX_NAMES = 100_000
MAX_DATASETS = 500
MAX_PROBLEMS = 10
SILENT_SECONDS = 10.0

# A folder's turn ends after this many names, so that a huge one does not hide its neighbours.
_TURN = 1000
_REMOTE_AT_ONCE = 16


class ListQuery(Fields, frozen=True):
    under: str | None = None


class Listed(Struct, frozen=True):
    folder: str
    # The last one.
    step: str
    # None until it is finished.
    documents: int | None
    tokens: int | None


class Listing(Struct):
    roots: list[str]
    datasets: list[Listed] = []
    cut_short: bool = False
    # Why some folders are not listed.
    problems: list[str] = []


async def datasets(service: Service, query: ListQuery) -> Listing:
    """List the datasets under the server's roots, or `under` one folder.

    Hidden folders are left out. If the listing meets a limit, `cut_short` is true.
    """
    if query.under:
        check_inside_roots(query.under)
    roots = [storage.redact(storage.absolute(query.under))] if query.under else storage.current_roots() or []
    return await anyio.to_thread.run_sync(find_datasets, roots, abandon_on_cancel=True)


@dataclass
class _Turn:
    """What one turn in a folder found."""

    folder: str
    # The folder's names that are still to be read.
    rest: Iterator[tuple[str, bool]] | None = None
    names: int = 0
    inner: list[str] = field(default_factory=list)
    dataset: Listed | None = None
    problem: str | None = None


def find_datasets(roots: list[str]) -> Listing:
    listing, names, end = Listing(roots), 0, time.monotonic() + MAX_SECONDS
    # A disk's roots come first, since a remote one may use up the time.
    waiting, seen = deque(map(_Turn, sorted(roots, key=storage.is_remote))), set(map(_identity, roots))
    while waiting and names < MAX_NAMES and len(listing.datasets) < MAX_DATASETS and time.monotonic() < end:
        for turn in _next_turns(waiting):
            names += turn.names
            if turn.dataset:
                listing.datasets.append(turn.dataset)
            if turn.problem and len(listing.problems) < MAX_PROBLEMS:
                listing.problems.append(turn.problem)
            for folder in turn.inner:
                if (identity := _identity(folder)) not in seen:
                    seen.add(identity)
                    waiting.append(_Turn(folder))
            if turn.rest:
                waiting.append(_Turn(turn.folder, turn.rest))
    listing.cut_short = bool(waiting)
    listing.datasets.sort(key=lambda dataset: dataset.folder)
    return listing


def _next_turns(waiting: deque[_Turn]) -> list[_Turn]:
    """Over a network several are taken at once, and none is waited for through all of storage's retries."""
    if not storage.is_remote(waiting[0].folder):
        return [_take_turn(waiting.popleft())]
    pool = ThreadPoolExecutor(_REMOTE_AT_ONCE)
    due = [waiting.popleft() for _ in range(min(len(waiting), _REMOTE_AT_ONCE))]
    taken = {pool.submit(_take_turn, turn): turn.folder for turn in due}
    pool.shutdown(wait=False)
    done, _ = wait(taken, SILENT_SECONDS)
    silent = f"did not answer in {SILENT_SECONDS:g} s."
    return [
        future.result() if future in done else _Turn(folder, problem=f"{folder} {silent}")
        for future, folder in taken.items()
    ]


def _take_turn(due: _Turn) -> _Turn:
    turn = _Turn(due.folder)
    try:
        rest = due.rest or storage.list_folder(due.folder)
        found = list(islice(rest, _TURN))
        turn.names, turn.rest = len(found), rest if len(found) == _TURN else None
        if (layout.PLAN, False) in found:
            turn.dataset = _describe(due.folder)
        skipped = (layout.PARTS_FOLDER, layout.PAGES_FOLDER) if turn.dataset else ()
        inner = (name for name, is_folder in found if is_folder and name[:1] not in ("", ".") and name not in skipped)
        turn.inner = [folder for name in sorted(inner) if _may_enter(folder := storage.join(due.folder, name))]
    except NotFoundError:
        pass
    except TokenmillError as error:
        turn.problem = str(error)
    return turn


def _describe(folder: str) -> Listed | None:
    try:
        plan, manifest = layout.read_plan(folder), layout.read_manifest(folder)
    except DatasetError:
        # Other programs write files of these names too.
        return None
    if plan is None:
        return None
    totals = (manifest["documents"], manifest["tokens"]) if manifest and manifest["plan"] == plan.id else (None, None)
    return Listed(folder, str(plan.options.get("step", "tokenize")), *totals)


def _may_enter(folder: str) -> bool:
    """Not by a link that leads out of the roots, nor by a name that is not UTF-8, which no request could spell."""
    try:
        folder.encode()
        storage.check(folder)
    except (TokenmillError, UnicodeError):
        return False
    return True


def _identity(folder: str) -> str:
    return folder if storage.is_remote(folder) else os.path.realpath(folder)


ENDPOINTS = [Endpoint("GET", "/api/datasets", datasets)]
