"""Scratch files, while a second run of their task replaces them."""

import itertools
import os
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

from tokenmill import storage
from tokenmill.errors import DatasetError
from tokenmill_worker.store import buckets as module
from tokenmill_worker.store.buckets import Buckets
from tokenmill_worker.store.dataset import DatasetFolder

ROWS = pa.table({"number": range(6)})
BUCKETS = np.array([1, 0, 1, 0, 1, 0])


@pytest.fixture
def buckets(tmp_path: Path) -> Buckets:
    buckets = Buckets(DatasetFolder(str(tmp_path), "0" * 16), "rows", files=1, buckets=2)
    buckets.write(0, ROWS, BUCKETS)
    return buckets


def before_calls(monkeypatch: pytest.MonkeyPatch, action: Callable[[int], None]) -> None:
    """Run the action, with a count, whenever storage is about to look at a file or open it."""
    count, acting = itertools.count(), []

    def preceded(call):
        def run(*arguments, **options):
            if not acting:
                acting.append(True)
                action(next(count))
                acting.clear()
            return call(*arguments, **options)

        return run

    for name in ("stat", "_open"):
        monkeypatch.setattr(storage.local, name, preceded(getattr(storage.local, name)))


@pytest.mark.parametrize("mapped_bytes", [0, module.MAPPED_BYTES])
def test_a_file_may_be_replaced_at_any_moment(
    buckets: Buckets, tmp_path: Path, monkeypatch: pytest.MonkeyPatch, mapped_bytes: int
) -> None:
    def write_again(count: int) -> None:
        buckets.write(0, ROWS, BUCKETS)
        os.utime(next(tmp_path.glob(".work*/rows*")), ns=(count, count))

    monkeypatch.setattr(module, "MAPPED_BYTES", mapped_bytes)
    before_calls(monkeypatch, write_again)
    assert buckets.survey()[0] == [0]
    assert [table["number"].to_pylist() for table in buckets.read(1)] == [[0, 2, 4]]


@pytest.mark.parametrize("moment", range(4))
def test_the_same_rows_in_other_bytes_are_not_taken_for_damage(
    buckets: Buckets, monkeypatch: pytest.MonkeyPatch, moment: int
) -> None:
    """Another release of Arrow may write them so."""
    other = ROWS.replace_schema_metadata({"writer": "another"})
    before_calls(monkeypatch, lambda count: count == moment and buckets.write(0, other, BUCKETS))
    assert buckets.stretch(1, 0)["number"].to_pylist() == [0, 2, 4]


def test_a_damaged_file_is_removed(buckets: Buckets, tmp_path: Path) -> None:
    (file,) = tmp_path.glob(".work*/rows*")
    file.write_bytes(file.read_bytes()[:-1])
    with pytest.raises(DatasetError, match="was damaged"):
        buckets.stretch(1, 0)
    assert buckets.survey()[0] == []
