from collections.abc import Iterator
from contextlib import ExitStack

import pytest

from tests.support.s3 import S3Server

pytest.register_assert_rewrite(*(f"tests.seams.{name}" for name in ("checks", "exports", "pipeline", "steps")))

from tests.seams.rig import Rig  # noqa: E402


@pytest.fixture(scope="package")
def rig(s3_server: S3Server, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Rig]:
    with pytest.MonkeyPatch.context() as patch, ExitStack() as stack:
        for name, value in s3_server.environment.items():
            patch.setenv(name, value)
        yield Rig(tmp_path_factory.mktemp("seams"), s3_server.new_bucket(), stack)
