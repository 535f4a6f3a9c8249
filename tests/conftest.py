import os
from collections.abc import Iterator

import pytest
from hypothesis import HealthCheck, settings

from tests.support.tiktoken_files import tiktoken_cache

pytest_plugins = [f"tests.support.{name}" for name in ("redis", "http", "s3", "datasets", "fleet", "tasks", "serve")]

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_environment(tmp_path_factory: pytest.TempPathFactory) -> Iterator[None]:
    """Keep the developer's cache, Redis and cloud credentials away from the tests and the processes they start."""
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith(("TOKENMILL_", "AWS_")) and name != "TOKENMILL_DOWNLOADS":
                patch.delenv(name)
        patch.setenv("TOKENMILL_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("AWS_ACCESS_KEY_ID", "dummy-key")
        patch.setenv("AWS_SECRET_ACCESS_KEY", "dummy-secret")
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        yield


@pytest.fixture(scope="session", autouse=True)
def no_helper_processes() -> Iterator[None]:
    """Whether a tokenizer starts a helper process must not depend on the threads that earlier tests have left."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("tokenmill_worker.tokenizer.huggingface.model.has_other_threads", lambda: False)
        yield


@pytest.fixture
def local_tiktoken(monkeypatch: pytest.MonkeyPatch) -> None:
    """tiktoken finds its encodings on disk, here and in the processes that the test starts."""
    monkeypatch.setenv("TIKTOKEN_CACHE_DIR", str(tiktoken_cache()))
