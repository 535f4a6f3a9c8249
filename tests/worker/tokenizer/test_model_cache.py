import os
from pathlib import Path

import pytest

from tokenmill_worker.tokenizer import model_cache


def test_the_oldest_entries_go_when_the_cache_is_full(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("TOKENMILL_CACHE", str(tmp_path))
    monkeypatch.setattr(model_cache, "MAX_SIZE", 2500)
    for age, name in enumerate("dcba"):
        assert model_cache.cached(name, bytes, lambda: bytes(1000)) == bytes(1000)
        os.utime(tmp_path / "models" / name, (age, age))
    assert sorted(os.listdir(tmp_path / "models")) == ["a", "b"]
    assert model_cache.cached("b", bytes, lambda: b"built again") == bytes(1000)
    assert model_cache.cached("d", bytes, lambda: b"built again") == b"built again"
