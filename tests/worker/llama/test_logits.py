"""Losses from logits, against the textbook's formula in double precision."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tokenmill_worker.llama.logits import token_losses


def plain_losses(logits: np.ndarray, targets: np.ndarray) -> np.ndarray:
    logits = logits.astype(np.float64) - logits.max(axis=1, keepdims=True)
    return np.log(np.exp(logits).sum(axis=1)) - logits[np.arange(len(targets)), targets]


@pytest.mark.parametrize(("rows", "size"), [(1, 1), (1000, 300), (70, 128_256), (3, 262_208)])
@pytest.mark.parametrize(("mean", "spread"), [(0, 3), (-150, 5), (200, 5), (0, 25), (0, 1e4)])
def test_losses_are_the_textbooks(rows, size, mean, spread):
    chance = np.random.default_rng(0)
    logits = chance.standard_normal((rows, size), np.float32) * spread + mean
    logits.flags.writeable = False
    targets = chance.integers(0, size, rows, np.int32)
    targets[::3] = logits[::3].argmax(axis=1)
    with ThreadPoolExecutor(3) as threads:
        np.testing.assert_allclose(token_losses(logits, targets, threads), plain_losses(logits, targets), 1e-6, 1e-6)


def test_only_a_row_with_no_meaning_gives_no_number():
    logits = np.array([[0, -np.inf], [-np.inf, 0], [0, np.inf], [np.inf, 0], [0, np.nan]], np.float32)
    with ThreadPoolExecutor(1) as threads:
        values = token_losses(logits, np.zeros(5, np.int32), threads)
    assert values[0] == 0 and not np.isfinite(values[1:]).any()
