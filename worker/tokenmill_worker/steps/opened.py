"""The input datasets of the last few jobs that this process worked on.

Each task makes its step anew. If each also opened every input, a job on N datasets would read N * N manifests.
"""

from copy import copy
from functools import lru_cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tokenmill.dataset import Dataset

# A worker takes turns between the jobs that run at once.
JOBS = 8


def open_once(run: str, plan: str, folders: tuple[str, ...]) -> "Dataset":
    """The caller gets a copy, so that the files which it maps are closed when its task ends."""
    from tokenmill.dataset import open_dataset

    opened = _datasets_of(run, plan)
    if folders not in opened:
        opened[folders] = open_dataset(folders)
    return copy(opened[folders])


def forget(run: str, plan: str) -> None:
    """Have the job's inputs opened anew, which shows whether they have changed."""
    _datasets_of(run, plan).clear()


@lru_cache(JOBS)
def _datasets_of(run: str, plan: str) -> "dict[tuple[str, ...], Dataset]":
    return {}
