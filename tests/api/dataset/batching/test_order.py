"""The order is a permutation in each epoch, and mixes the whole dataset."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tokenmill.dataset.batching.order import BLOCK_TOKENS, Order


def rows_at(order: Order, positions: range) -> list[int]:
    found: dict[int, int] = {}
    for position in positions:
        if position not in found:
            block = order.block_at(position)
            assert position in block.positions
            found.update(zip(block.positions, (block.rows[place] for place in order.shuffle(block)), strict=True))
    return [found[position] for position in positions]


@settings(max_examples=40)
@given(rows=st.integers(1, 1500), block_rows=st.integers(1, 9), seed=st.integers(0, 2**64), epoch=st.integers(0, 3))
def test_each_row_comes_once_in_an_epoch(rows, block_rows, seed, epoch):
    order = Order(rows, BLOCK_TOKENS // block_rows, seed)
    assert sorted(rows_at(order, range(epoch * rows, (epoch + 1) * rows))) == list(range(rows))


@given(rows=st.integers(1, 300), block_rows=st.integers(1, 9))
def test_no_seed_keeps_the_order(rows, block_rows):
    assert rows_at(Order(rows, BLOCK_TOKENS // block_rows, None), range(2 * rows)) == 2 * list(range(rows))


@pytest.mark.parametrize("rows", [1000, 2561, 20_480, 20_481, 70_000, 10**12])
def test_any_thousand_rows_come_from_all_over(rows):
    positions = range(max(rows - 60_000, 0), rows + 2000)
    stretches = np.array(rows_at(Order(rows, 2048, 0), positions)) * 20 // rows
    seen = np.cumsum(np.eye(20, dtype=np.int64)[stretches], axis=0)
    assert ((seen[1000:] - seen[:-1000]) > 0).sum(axis=1).min() >= 18


def test_seeds_and_epochs_differ():
    first, second = (rows_at(Order(5000, 2048, seed), range(10_000)) for seed in (0, 1))
    assert np.mean(np.equal(first, second)) < 0.01
    assert np.mean(np.equal(first[:5000], first[5000:])) < 0.01


def test_the_order_never_changes():
    """Users resume across releases."""
    assert rows_at(Order(10**6, 2048, 0), range(500_000, 500_004)) == [279583, 310740, 550373, 760554]
