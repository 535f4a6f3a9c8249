import os
from collections.abc import Iterator
from pathlib import Path

import pytest

from tests.deploy.containers.engine import SCRATCH_VARIABLE, Engine, running_engine
from tests.deploy.containers.site import running_hub
from tests.support import manifests
from tests.support.http import Hub


@pytest.fixture(scope="session")
def shared_engine() -> Iterator[Engine]:
    if SCRATCH_VARIABLE not in os.environ:
        pytest.exit("Run these tests with `make test-deploy`, which keeps them off the machine's network.", 2)
    with running_engine(Path(os.environ[SCRATCH_VARIABLE])) as engine:
        yield engine


@pytest.fixture
def engine(shared_engine: Engine) -> Iterator[Engine]:
    yield shared_engine
    shared_engine.clear()


@pytest.fixture
def hub(engine: Engine, tmp_path: Path) -> Iterator[Hub]:
    with running_hub(tmp_path / "hub") as site:
        yield site


@pytest.fixture
def deploy(tmp_path: Path) -> Path:
    return manifests.copy_deploy(tmp_path)
